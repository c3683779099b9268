"""Loading a memory's slow weights, and training them on demand."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agents.memory.map import MAP, MAP_STEPS, MapMemory, describe_graph
from agents.memory.rnn_fw import KIND, MemoryWeights, PlainRnn, SequenceMemory
from agents.storage import tensor_files, weight_cache
from agents.storage.tensor_files import Arrays
from wcst_env import Graph
from wcst_env.common.errors import InputError

NETWORKS = ("rnn-fw", "ff-fw", "rnn")
"""The names of the sequence memories: the paper's, and its controls without recurrence or fast weights."""


def load_memory_factory(
    name: Any, context_size: int, training: Mapping[str, Any] = {}, graph: Graph | None = None
) -> "partial[Any]":
    """Return a function that makes an empty memory for vectors of `context_size`.

    `name` is one of `NETWORKS`, `MAP`, or the path of a weights file. `training` holds options of
    `MemoryPretraining`, for one of `NETWORKS`. `graph` is the task's graph, which a map requires.
    """

    def train_weights(path: Path) -> None:
        from agents.memory.pretrain import MemoryPretraining, pretrain_memory  # imports torch

        pretrain_memory(MemoryPretraining(path, context_size, network=name, **training))

    if name == MAP:
        return partial(MapMemory, load_map_weights(graph, context_size))
    if name in NETWORKS:
        required_metadata = {"network": name, "context_size": context_size, "plain_scale": 0, **training}
        weights, metadata = weight_cache.load_or_train_cached_weights(KIND, required_metadata, train_weights)
    else:
        weights, metadata = weight_cache.load_weights_file(name, KIND, {"context_size": context_size})
    if metadata["network"] == MAP:
        moves = [*graph.moves] if graph else []
        if metadata["moves"] != moves:
            raise InputError(
                f"{name} is a map with the moves {metadata['moves']}, but the task's graph has {moves}."
            )
        return partial(MapMemory, weights)
    if metadata["network"] == "rnn":
        return partial(PlainRnn, weights)
    return partial(SequenceMemory, MemoryWeights(**weights))


def is_map(name: str) -> bool:
    """Return whether `name`, a value of the setting `memory`, is `MAP` or the path of a map's weights."""
    if name == MAP or name in NETWORKS:
        return name == MAP
    _, metadata = tensor_files.read_file(name, KIND)
    return metadata["network"] == MAP


def load_map_weights(graph: Graph | None, context_size: int, seed: int = 0, steps: int = MAP_STEPS) -> Arrays:
    """Return the weights of a `MapMemory` for `graph`. On a cache miss, train them with `seed`."""

    def train_weights(path: Path) -> None:
        from agents.memory.pretrain_map import train_map  # imports torch

        assert graph
        train_map(path, graph, context_size, steps, seed)

    training = {"network": MAP, "context_size": context_size, "steps": steps, "seed": seed}
    weights, _ = weight_cache.load_or_train_cached_weights(
        KIND, describe_graph(graph) | training, train_weights
    )
    return weights
