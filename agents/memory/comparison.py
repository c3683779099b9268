"""Training of RNN-FW and its controls on clean repeating sequences, for the study of the memory alone."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

from agents.memory import packed_rnn
from agents.memory.networks import FastWeightNetwork, HiddenLayer, make_plain_rnn
from agents.memory.sequences import sample_repeating_sequences
from agents.memory.training import meta_train_network
from agents.storage import tensor_files, weight_cache
from agents.torch_settings import use_torch_defaults

KIND = "memory comparison"
SIZE = 32
"""The length of each element of a sequence."""
PRESENTATIONS = 4
"""The number of periods in a training sequence."""


@dataclass(frozen=True)
class ComparisonRecipe:
    """A network and its training settings. The field names are stored as keys in the weights file."""

    fast_weights: bool
    """Whether the network is a `FastWeightNetwork`, and not a plain RNN."""
    layer: HiddenLayer
    steps: int
    """The number of Adam steps."""
    rate: float
    """Adam's peak learning rate."""
    batch_size: int = 256
    shortest: int = 2
    """The minimum period of a training sequence."""
    longest: int = 30
    """The maximum period of a training sequence."""
    seed: int = 1000


@use_torch_defaults()
def load_network(recipe: ComparisonRecipe, path: Path) -> nn.Module:
    """Return the network that `train_network` wrote to `path` for `recipe`."""
    arrays, _ = weight_cache.load_weights_file(path, KIND, asdict(recipe))
    network = _build_network(recipe)
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return network


@use_torch_defaults()
def train_network(recipe: ComparisonRecipe, path: Path, device: str) -> None:
    """Train the network of `recipe` on `device`, and write it to `path` as float16 to keep the file small."""
    network = _build_network(recipe).to(device)
    generator = torch.Generator(device).manual_seed(recipe.seed + 1)
    is_ambiguous = torch.arange(recipe.batch_size, device=device) % 2 == 0
    dtype = packed_rnn.select_fastest_dtype(generator.device)

    def compute_loss(progress: float) -> Tensor:
        # A curriculum, because a plain RNN learns to detect the period only on very short sequences.
        max_period = max(recipe.shortest, round(4 * (recipe.longest / 4) ** min(1, progress / 0.8)))
        periods = torch.randint(
            recipe.shortest, max_period + 1, (recipe.batch_size,), generator=generator, device=device
        )
        step_count = PRESENTATIONS * max_period
        sequences = sample_repeating_sequences(generator, periods, is_ambiguous, step_count, SIZE)
        # Nothing can be predicted before the second element of presentation 2.
        steps = torch.arange(1, step_count, device=device)
        is_scored = (steps > periods[:, None]) & (steps < PRESENTATIONS * periods[:, None])
        loss_weights = is_scored / is_scored.sum(1, keepdim=True) / len(is_scored)
        if recipe.fast_weights:
            return (loss_weights * (network(sequences[:, :-1]) - sequences[:, 1:]).square().mean(-1)).sum()
        return compute_rnn_loss(network, sequences, loss_weights, PRESENTATIONS * periods - 1, dtype)

    meta_train_network(network, compute_loss, recipe.steps, recipe.rate, f"Training {path.stem}")
    arrays = {name: tensor.half().numpy(force=True) for name, tensor in network.state_dict().items()}
    provenance = {"device": device, "arithmetic": str(torch.float32 if recipe.fast_weights else dtype)}
    tensor_files.write_file(path, KIND, arrays, asdict(recipe) | provenance)


def compute_rnn_loss(
    network: Any, sequences: Tensor, loss_weights: Tensor, step_counts: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return the weighted sum of the squared prediction errors of a `network` from `make_plain_rnn`.

    `sequences` is (batch, time, SIZE) and `loss_weights` is (batch, time - 1). Only the first `step_counts`
    (batch,) steps of each sequence are computed, in `dtype`.
    """
    encoder, readout = network
    inputs = functional.pad(sequences[:, :-1], (0, 1), value=1.0)
    columns = torch.cat([inputs, sequences[:, 1:], loss_weights[..., None]], -1)
    packed = pack_padded_sequence(columns, step_counts.cpu(), batch_first=True, enforce_sorted=False)
    inputs, targets, loss_weights = packed.data.split([SIZE + 1, SIZE, 1], -1)
    W_ih, W_hh, W_O = (parameter.to(dtype) for parameter in (*encoder.parameters(), readout.weight))
    hidden = packed_rnn.compute_hidden_states(inputs.to(dtype) @ W_ih.T, W_hh, packed.batch_sizes.tolist())
    return (loss_weights * (hidden @ W_O.T - targets).square()).mean(-1).sum()


def _build_network(recipe: ComparisonRecipe) -> nn.Module:
    network_factory = FastWeightNetwork if recipe.fast_weights else make_plain_rnn
    return network_factory(SIZE, recipe.layer, torch.Generator().manual_seed(recipe.seed))
