"""Memories for a walk on a graph: RNN-FW with the move as a further input, and two tables as its controls."""

from typing import Any

import numpy as np

from agents.memory.rnn_fw import MemoryWeights, SequenceMemory
from agents.storage.tensor_files import Arrays, compute_checksum
from wcst_env.common.errors import InputError
from wcst_env.graphs import NO_MOVE, Graph

MAP = "map"
"""The name of `MapMemory` in the setting `memory`, and in the `network` entry of a weights file."""
MAP_STEPS = 1_500
"""The default number of meta-training steps."""
MAX_MAP_NODES = 400
"""The maximum size of a graph. The training time is cubic in the number of nodes."""


class MapMemory(SequenceMemory):
    """A `SequenceMemory` whose hidden state also receives the move m, and whose values are not projected:

    h[t] = tanh(W_ih c[t] + W_mh m[t] + W_hh h[t-1])

    The hidden state starts at the learnt `h_0`. Meta-training makes it track the current node, so a context
    is stored under a key for its node, and is retrieved whichever edge leads back to that node.
    """

    privileges = ("move",)

    def __init__(self, weights: Arrays) -> None:
        self._map_weights = weights
        identity = np.eye(weights["W_ih"].shape[1], dtype=np.float32)
        shared = {name: weights[name] for name in ("W_K", "W_ih", "W_hh", "eta", "alpha")}
        zero_bias = np.zeros_like(weights["h_0"])  # every step has a move, so W_mh includes the bias
        super().__init__(MemoryWeights(W_Q=weights["W_K"], W_V=identity, W_O=identity, b=zero_bias, **shared))
        self.begin(NO_MOVE)

    def begin(self, move: int) -> None:
        """Reset `hidden` to `h_0` and `fast_weights` to zero for a new episode. `move` is not used."""
        self.hidden[:] = self._map_weights["h_0"]
        self.fast_weights[:] = 0

    def predict(self, context: np.ndarray, move: int) -> np.ndarray:  # type: ignore[override]
        """Store the current node's `context`, and return the context predicted for the target of `move`."""
        if move == NO_MOVE:  # a new episode has begun
            self.begin(move)
            return np.zeros_like(context)
        return self._advance_state(context, self._map_weights["W_mh"][:, move])

    def state(self) -> dict[str, object]:
        """Return the state of `SequenceMemory`, with a checksum that also covers `W_mh` and `h_0`."""
        return super().state() | {"weights": compute_checksum(self._map_weights)}


class NodeTable:
    """A table of contexts by node, which recalls any visited node. It is an upper bound for `MapMemory`."""

    privileges = ("node",)

    def __init__(self, context_size: int, seed: int) -> None:
        self._default_context = np.zeros(context_size, np.float32)

    def begin(self, node: int) -> None:
        """Clear the table for an episode that starts at `node`."""
        self._node = node
        self._contexts: dict[int, np.ndarray] = {}

    def predict(self, context: np.ndarray, node: int) -> np.ndarray:
        """Store the current node's `context`, and return that of the next `node`, or zeros if it is new."""
        self._contexts[self._node] = context
        self._node = node
        return self._contexts.get(node, self._default_context)


class EdgeTable(NodeTable):
    """A table that recalls a context only over a traversed edge. It is a lower bound for `MapMemory`."""

    def begin(self, node: int) -> None:
        """Clear the table and the traversed edges for an episode that starts at `node`."""
        super().begin(node)
        self._traversed_edges: set[frozenset[int]] = set()

    def predict(self, context: np.ndarray, node: int) -> np.ndarray:
        """Return the context of `node` if the edge to it was traversed in either direction, or else zeros."""
        edge = frozenset((self._node, node))
        stored_context = super().predict(context, node)
        was_traversed = edge in self._traversed_edges
        self._traversed_edges.add(edge)
        return stored_context if was_traversed else self._default_context


def describe_graph(graph: Graph | None) -> dict[str, Any]:
    """Return the metadata that identifies `graph` in a map's weights file. Reject None or too many nodes."""
    if graph is None:
        raise InputError(
            "The map memory needs a graph. Set order to ring, grid, torus, communities or a Graph."
        )
    if len(graph) > MAX_MAP_NODES:
        raise InputError(
            f"The map memory takes up to {MAX_MAP_NODES} nodes, but the graph has {len(graph):,}. "
            "Use a smaller graph."
        )
    return {"moves": [*graph.moves], "edges": graph.edges.tolist()}
