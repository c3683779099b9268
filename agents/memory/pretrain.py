"""Meta-training of the memory that the WiNN agents use."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from agents.devices import Device, resolve_device
from agents.memory.networks import FastWeightNetwork, HiddenLayer, get_slow_weights, make_plain_rnn
from agents.memory.rnn_fw import KIND
from agents.memory.sequences import add_context_noise, sample_repeating_sequences
from agents.memory.training import meta_train_network
from agents.storage import tensor_files
from agents.torch_settings import use_torch_defaults
from wcst_env.common.fields import Between, Probability, Seed, ValidatedDataclass
from wcst_env.common.files import validate_output_path

PERIOD_RANGE = (8, 30)
PLAIN_PERIOD_RANGE = (5, 30)
"""The inclusive range of periods if `plain_scale` is set."""
PRESENTATIONS = 4
"""The number of periods in a training sequence."""
FIRST_RECALL_WEIGHT = 0.4
"""The extra loss weight of the clean sequences' second period, whose errors are small beside noisy ones."""


@dataclass(frozen=True)
class MemoryPretraining(ValidatedDataclass):
    """Meta-train RNN-FW on repeating sequences of random vectors. The defaults make the shipped weights."""

    out: Annotated[Path, validate_output_path]
    """The safetensors file to write."""
    context_size: Annotated[int, Between(1, 512)] = 32
    """The length of the agent's context vector."""
    hidden_size: Annotated[int, Between(1, 8192)] = 256
    """The number of hidden units, which is also the length of keys and queries."""
    steps: Annotated[int, Between(1, 10_000_000)] = 1200
    """The number of Adam steps."""
    batch_size: Annotated[int, Between(4, 65_536)] = 16
    """Sequences in each step. If plain_scale is 0, a quarter are clean and the rest have context noise."""
    rate: Probability = 2e-3
    """Adam's peak learning rate."""
    input_gain: Annotated[float, Between(1e-3, 100)] = 0.8
    """The initial scale of W_ih. A much larger value saturates the RNN, which then loses earlier inputs."""
    plain_scale: Annotated[float, Between(0, 100)] = 0.0
    """If above 0, train as in the paper: on clean sequences alone, with this standard deviation."""
    seed: Seed = 0
    device: Device = "cpu"
    network: Literal["rnn-fw", "ff-fw", "rnn"] = "rnn-fw"
    """The paper's memory, or its control with no recurrence, or its control with no fast weights."""


@use_torch_defaults()
def pretrain_memory(options: MemoryPretraining) -> None:
    """Meta-train the network that `options` describes, and write its slow weights to `options.out`."""
    device = resolve_device(options.device)
    cpu_generator = torch.Generator().manual_seed(options.seed)
    device_generator = torch.Generator(device).manual_seed(options.seed + 1)
    network = _build_network(options, cpu_generator).to(device)
    rows = torch.arange(options.batch_size, device=device)

    def compute_loss(progress: float) -> Tensor:
        min_period, max_period = PLAIN_PERIOD_RANGE if options.plain_scale else PERIOD_RANGE
        period = int(torch.randint(min_period, max_period + 1, (), generator=cpu_generator))
        periods = torch.full_like(rows, period)
        sequences = sample_repeating_sequences(
            device_generator, periods, rows % 2 == 0, PRESENTATIONS * period, options.context_size
        )
        if options.plain_scale:
            return _compute_plain_loss(network, sequences, options.plain_scale)
        return _compute_noisy_loss(network, sequences, period, device_generator)

    meta_train_network(
        network, compute_loss, options.steps, options.rate, f"Meta-training {options.network.upper()}"
    )
    metadata = {name: value for name, value in asdict(options).items() if name != "out"}
    tensor_files.write_file(options.out, KIND, get_slow_weights(network), metadata)


def _build_network(options: MemoryPretraining, generator: torch.Generator) -> nn.Module:
    recurrent_gain = 0.0 if options.network == "ff-fw" else 0.8
    layer = HiddenLayer(options.hidden_size, options.input_gain, recurrent_gain)
    network_factory = make_plain_rnn if options.network == "rnn" else FastWeightNetwork
    return network_factory(options.context_size, layer, generator)


def _compute_plain_loss(network: nn.Module, sequences: Tensor, scale: float) -> Tensor:
    """Return the paper's loss: the mean squared error on `scale * sequences`, divided by their variance."""
    sequences = scale * sequences
    return (network(sequences[:, :-1]) - sequences[:, 1:]).square().mean() / scale**2


def _compute_noisy_loss(
    network: nn.Module, sequences: Tensor, period: int, generator: torch.Generator
) -> Tensor:
    """Add context noise in place to the last three quarters of `sequences`, and return the loss on all."""
    clean_count = len(sequences) // 4
    sequences[clean_count:] = add_context_noise(generator, sequences[clean_count:, :period], PRESENTATIONS)
    # Until an element repeats, WiNN's search starts best from zero, not from a blend of earlier contexts.
    targets = sequences[:, 1:].clone()
    targets[:, :period] = 0
    errors = (network(sequences[:, :-1]) - targets).square().mean(-1)
    errors = errors / sequences.square().mean((1, 2))[:, None]
    return errors.mean() + FIRST_RECALL_WEIGHT * errors[:clean_count, period : 2 * period - 1].mean()
