"""Graphs with labelled moves, and the order that walks one at random."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wcst_env.common.errors import InputError
from wcst_env.common.validation import convert_to_tuple, validate_integer

MAX_NODES = 100_000
MAX_MOVES = 100
NO_MOVE = -1
"""The move of an episode's first block, and the entry of `edges` for a move that is not possible."""
_GRID_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Visit(NamedTuple):
    """A block of an order that has moves."""

    rule: int
    """An index into the episode's rules."""
    node: int
    """The index of the block's node."""
    move: int
    """The index of the move that led to the node, or -1 for the first block."""


class Graph:
    """Nodes joined by labelled moves. As the option `order`, it defines a random walk over rules.

    Args:
        edges: A (nodes, moves) table of the node that each move leads to, with -1 where it is not possible.
        moves: The names of the moves.
    """

    def __init__(self, edges: ArrayLike, moves: Sequence[str]) -> None:
        self.moves = tuple(map(str, convert_to_tuple(moves, "moves")))
        self.edges = _validate_edges(edges, len(self.moves))
        self._valid_move_counts = (self.edges >= 0).sum(axis=1)
        self._sorted_moves = (self.edges < 0).argsort(axis=1, kind="stable")  # the valid moves come first

    def __len__(self) -> int:
        return len(self.edges)

    def __repr__(self) -> str:
        return f"Graph({len(self)} nodes, {len(self.moves)} moves, {zlib.crc32(self.edges.tobytes()):08x})"

    def __call__(self, rules: Sequence[str], rng: np.random.Generator) -> "Walk":
        return Walk(self, rules, rng)

    def step(self, nodes: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        """Take a random valid move from `nodes`, an index or an array. Return the new nodes and moves."""
        moves = self._sorted_moves[nodes, rng.integers(self._valid_move_counts[nodes])]
        return self.edges[nodes, moves], moves

    def walks(self, count: int, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes of `count` random walks and the moves that led to them, both (count, length)."""
        steps = [(rng.integers(len(self), size=count), np.full(count, NO_MOVE))]
        while len(steps) < length:
            steps.append(self.step(steps[-1][0], rng))
        nodes, moves = np.stack(steps, axis=-1)
        return nodes, moves


class Walk:
    """An order that walks `graph` from a random node. `rules` are distributed evenly over the nodes."""

    def __init__(self, graph: Graph, rules: Sequence[str], rng: np.random.Generator) -> None:
        self.length = len(graph)
        self.moves = graph.moves
        self._graph = graph
        self._rng = rng
        self._rule_by_node = rng.permutation(np.resize(rng.permutation(len(rules)), len(graph)))
        self._node = rng.integers(len(graph))
        self._move = NO_MOVE

    def next_block(self) -> Visit:
        """Return the visit of the current node, and move to a random neighbour."""
        visit = Visit(int(self._rule_by_node[self._node]), int(self._node), int(self._move))
        self._node, self._move = self._graph.step(self._node, self._rng)
        return visit


def make_ring(node_count: int) -> Graph:
    """Return a cycle of `node_count` nodes, with a move in each direction."""
    return Graph((np.arange(node_count)[:, None] + [1, -1]) % node_count, ("clockwise", "anticlockwise"))


def make_grid(rows: int, columns: int, wraps: bool = False) -> Graph:
    """Return a grid whose nodes are numbered in row-major order. If `wraps` is true, it is a torus."""
    _validate_size(rows * columns, len(_GRID_MOVES))
    offsets = np.transpose([*_GRID_MOVES.values()])[:, None]
    row, column = np.indices((rows, columns)).reshape(2, -1, 1) + offsets  # (nodes, moves) destinations
    is_valid = wraps | ((row >= 0) & (row < rows) & (column >= 0) & (column < columns))
    return Graph(np.where(is_valid, row % rows * columns + column % columns, NO_MOVE), [*_GRID_MOVES])


def make_communities(count: int, size: int) -> Graph:
    """Return the graph of Schapiro et al. (2013), with `count` communities of `size` nodes of equal degree.

    The move +k adds k to a node's index within its community, modulo `size`. The edge between a community's
    last and first nodes is replaced by edges to the adjacent communities.
    """
    _validate_size(count * validate_integer(size, "The nodes in a community", 3, MAX_MOVES), size - 1)
    nodes = np.arange(count * size)
    offsets = nodes % size
    edges = (nodes - offsets)[:, None] + (offsets[:, None] + np.arange(1, size)) % size
    edges[:, 0] = (nodes + 1) % len(nodes)
    edges[:, -1] = (nodes - 1) % len(nodes)
    return Graph(edges, [f"+{step}" for step in range(1, size)])


def _validate_size(node_count: int, move_count: int) -> None:
    if not (2 <= node_count <= MAX_NODES and 1 <= move_count <= MAX_MOVES):
        raise InputError(
            f"A graph has 2 to {MAX_NODES:,} nodes and 1 to {MAX_MOVES} moves, "
            f"not {node_count:,} and {move_count}."
        )


def _validate_edges(edges: Any, move_count: int) -> np.ndarray:
    """Return `edges` as a (nodes, move_count) int64 table in which every node has a valid move."""
    rows = [convert_to_tuple(row, "Each row of edges") for row in convert_to_tuple(edges, "edges")]
    _validate_size(len(rows), move_count)
    if {*map(len, rows)} != {move_count}:
        raise InputError(
            f"Each row of edges needs an entry for each of the {move_count} moves. Use -1 for no edge."
        )
    table = np.array(rows)
    if table.dtype.kind not in "iu" or table.ndim != 2 or table.min() < -1 or table.max() >= len(table):
        raise InputError(f"Each entry of edges must be a node from 0 to {len(table) - 1}, or -1 for no edge.")
    sink_nodes = np.flatnonzero((table < 0).all(axis=1))
    if len(sink_nodes):
        raise InputError(f"In edges, node {sink_nodes[0]} has no outgoing edge. Add one.")
    return table.astype(np.int64)
