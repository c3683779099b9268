"""Meta-training of the map memory, on walks over a graph whose nodes have new random vectors in each walk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from agents.memory.map import MAP, MAP_STEPS, describe_graph
from agents.memory.networks import apply_delta_rule, sample_orthogonal_matrix
from agents.memory.rnn_fw import KIND, MIN_NORM
from agents.memory.training import meta_train_network
from agents.storage import tensor_files
from agents.storage.tensor_files import Arrays
from agents.torch_settings import use_torch_defaults
from wcst_env import Graph, Options
from wcst_env.common.errors import InputError
from wcst_env.common.fields import Between, Seed, ValidatedDataclass
from wcst_env.common.files import validate_output_path

BATCH_SIZE = 16
MIN_WALK_LENGTH = 10
ADAM_RATE = 0.01
MUON_RATE = 0.05
FIRST_VISIT_WEIGHT = 0.3
"""The loss weight of a node's first visit. Its target is zero, the best initial context for WiNN's search."""


@dataclass(frozen=True)
class MapPretraining(ValidatedDataclass):
    """Meta-train the memory of winn-rnn-fw-map on a graph. Without a file, the agent does this on demand."""

    out: Annotated[Path, validate_output_path]
    """The safetensors file to write."""
    order: str = "grid"
    """The graph: ring, grid, torus, communities, or your own as FILE.py:NAME."""
    grid: tuple[int, ...] = Options.grid
    """The environment's option grid."""
    ring: int | None = None
    """The environment's option ring."""
    communities: tuple[int, ...] = Options.communities
    """The environment's option communities."""
    context_size: Annotated[int, Between(1, 512)] = 32
    """The length of the agent's context vector."""
    steps: Annotated[int, Between(1, 10_000_000)] = MAP_STEPS
    """The number of training steps."""
    seed: Seed = 0


def pretrain_map(options: MapPretraining) -> None:
    """Meta-train a map on the graph that `options` describes, and write it to `options.out`."""
    graph_options: Any = {name: getattr(options, name) for name in ("order", "grid", "ring", "communities")}
    graph = Options(**graph_options).graph
    if graph is None:
        raise InputError(
            f"The order {options.order!r} is not a graph. Choose ring, grid, torus or communities."
        )
    train_map(options.out, graph, options.context_size, options.steps, options.seed)


class MapNetwork(nn.Module):
    """`agents.memory.map.MapMemory` as a torch module over whole walks. Keys and queries share weights."""

    def __init__(self, size: int, graph: Graph, generator: torch.Generator) -> None:
        super().__init__()
        self._move_count = len(graph.moves)
        key_size = max(48, round(1.5 * len(graph)))
        hidden_size = 2 * key_size

        def sample_normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        W_ih = 0.1 * sample_normal(hidden_size, size) / size**0.5
        W_mh = 0.5 * (sample_normal(hidden_size, self._move_count) + sample_normal(hidden_size, 1))
        W_hh = 0.5 * torch.eye(hidden_size) + 0.1 * sample_orthogonal_matrix(
            hidden_size, hidden_size, generator
        )
        self.core = nn.RNN(size + self._move_count, hidden_size, bias=False, batch_first=True, device="meta")
        self.core.to_empty(device="cpu").load_state_dict(
            {"weight_ih_l0": torch.cat([W_ih, W_mh], dim=1), "weight_hh_l0": W_hh}
        )
        self.h_0 = nn.Parameter(0.1 * sample_normal(hidden_size))
        self.W_K = nn.Parameter(sample_orthogonal_matrix(key_size, hidden_size, generator))
        self.gate_logits = nn.Parameter(torch.tensor([3.0, -7.0]))  # of eta and alpha

    def forward(self, elements: Tensor, moves: Tensor) -> Tensor:
        """Predict the element that follows `elements` (batch, time, size) after `moves` (batch, time)."""
        initial_hidden = self.h_0.expand(1, len(elements), -1).contiguous()
        inputs = torch.cat([elements, functional.one_hot(moves, self._move_count)], dim=-1)
        hidden, _ = self.core(inputs, initial_hidden)
        keys = torch.cat([initial_hidden.transpose(0, 1), hidden], dim=1) @ self.W_K.T
        keys = functional.normalize(keys, dim=-1, eps=MIN_NORM)
        eta, alpha = self.gate_logits.sigmoid()
        return apply_delta_rule(keys[:, :-1], elements, keys[:, 1:], eta, alpha)

    def get_slow_weights(self) -> Arrays:
        """Return copies of the weights under the names that `MapMemory` reads."""
        arrays = {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}
        W_ih, W_mh = np.split(arrays["core.weight_ih_l0"], [-self._move_count], axis=1)
        gates = self.gate_logits.detach().sigmoid().numpy()
        return {
            "W_ih": W_ih,
            "W_mh": W_mh,
            "W_hh": arrays["core.weight_hh_l0"],
            "h_0": arrays["h_0"],
            "W_K": arrays["W_K"],
            "eta": gates[0, ...],
            "alpha": gates[1, ...],
        }


@use_torch_defaults()
def train_map(path: Path, graph: Graph, context_size: int, steps: int, seed: int) -> None:
    """Train a `MapNetwork` for `steps` on increasingly long walks over `graph`, and write it to `path`."""
    training = {"network": MAP, "context_size": context_size, "steps": steps, "seed": seed}
    metadata = describe_graph(graph) | training
    generator = torch.Generator().manual_seed(seed)
    walk_rng = np.random.default_rng([seed, 8])
    network = MapNetwork(context_size, graph, generator)
    max_walk_length = max(80, 3 * len(graph))

    def compute_loss(progress: float) -> Tensor:
        length = round(MIN_WALK_LENGTH + progress * (max_walk_length - MIN_WALK_LENGTH))
        nodes, moves = map(torch.from_numpy, graph.walks(BATCH_SIZE, length, walk_rng))
        # WiNN's contexts have scales from 0.1 to 1.
        scales = 0.1 * 10 ** torch.rand(BATCH_SIZE, 1, 1, generator=generator)
        vectors = scales * torch.randn(BATCH_SIZE, len(graph), context_size, generator=generator)
        elements = vectors.take_along_dim(nodes[..., None], dim=1)
        was_visited = (nodes[:, :, None] == nodes[:, None]).tril(-1).any(-1, keepdim=True)[:, 1:]
        errors = (network(elements[:, :-1], moves[:, 1:]) - elements[:, 1:] * was_visited) / scales
        return (errors.square() * torch.where(was_visited, 1, FIRST_VISIT_WEIGHT)).mean()

    # One thread, because sums split over threads round differently, and a seed must fix the weights.
    with threadpool_limits(1):
        muon_rates = dict.fromkeys(("core.weight_hh_l0", "W_K"), MUON_RATE)
        meta_train_network(network, compute_loss, steps, ADAM_RATE, "Meta-training the map", muon_rates)
    tensor_files.write_file(path, KIND, network.get_slow_weights(), metadata)
