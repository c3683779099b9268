"""Sequence memories in isolation: each graph node has a random vector, and a memory predicts the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evaluation.measures.wcst import find_new_edges
from wcst_env import Graph

# The length of a node's vector and the standard deviation of its elements resemble those of WiNN's contexts.
VECTOR_SIZE = 32
ELEMENT_STD = 0.2
WALK_LENGTH = 120


class WalkScores(NamedTuple):
    """A memory's scores over random walks. The field names are columns of `relational-alone.csv`."""

    new_edges: float
    """The accuracy of predictions on edges that were never taken and lead to visited nodes."""
    taken_edges: float
    """The accuracy of predictions on edges that were taken before."""
    same_place: float
    """The proportion of new edges after which the nearest earlier hidden state was at the same node.

    It is NaN for a memory with no hidden state.
    """


def replay_walk(
    memory: Any, vectors: np.ndarray, nodes: np.ndarray, moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Feed one walk to `memory`, and return its prediction and its hidden state at each step.

    Args:
        memory: An empty memory. It receives the node or the move if its `privileges` name them.
        vectors: The (node count, `VECTOR_SIZE`) vectors of the nodes.
        nodes: The node of each step.
        moves: The move that led to each step's node.

    Returns:
        The (steps, `VECTOR_SIZE`) predictions, of which the first is 0, and the (steps, units) hidden states.
        A memory without the attribute `hidden` has one unit, which is NaN.
    """
    info = {"node": nodes, "move": moves}
    privileges = getattr(memory, "privileges", ())

    def get_privileged_info(step: int) -> dict[str, Any]:
        return {key: info[key][step] for key in privileges}

    def copy_hidden_state() -> np.ndarray:
        return np.array(getattr(memory, "hidden", [np.nan]))

    if privileges:
        memory.begin(**get_privileged_info(0))
    predictions = [np.zeros(VECTOR_SIZE)]
    states = [copy_hidden_state()]
    for step in range(1, len(nodes)):
        predictions.append(memory.predict(vectors[nodes[step - 1]], **get_privileged_info(step)))
        states.append(copy_hidden_state())
    return np.array(predictions), np.array(states)


def sample_node_vectors(
    graph: Graph, rng: np.random.Generator, distinct_count: int | None = None
) -> np.ndarray:
    """Sample a vector for each node of `graph`. With a smaller `distinct_count`, they repeat, as rules do."""
    vectors = ELEMENT_STD * rng.standard_normal((distinct_count or len(graph), VECTOR_SIZE), np.float32)
    return rng.permutation(np.resize(vectors, (len(graph), VECTOR_SIZE)))


def measure_recall(
    create_memory: Callable[[], Any],
    graph: Graph,
    seed: int,
    walk_count: int,
    distinct_count: int | None = None,
) -> WalkScores:
    """Score a new memory on each of `walk_count` walks over `graph`, which `seed` alone determines.

    A prediction is correct if the nearest of the nodes' vectors equals that of the true node.
    """
    rng = np.random.default_rng([seed, 9])
    is_earlier = np.tri(WALK_LENGTH, k=-1, dtype=bool)
    walk_records = []
    for nodes, moves in zip(*graph.walks(walk_count, WALK_LENGTH, rng), strict=True):
        vectors = sample_node_vectors(graph, rng, distinct_count)
        predictions, states = replay_walk(create_memory(), vectors, nodes, moves)
        predicted_nodes = _compute_distances(predictions, vectors).argmin(axis=1)
        is_correct = (vectors[predicted_nodes] == vectors[nodes]).all(axis=1)
        nearest_steps = np.where(is_earlier, _compute_distances(states, states), np.inf).argmin(axis=1)
        is_same_node = np.where(np.isnan(states[:, 0]), np.nan, nodes[nearest_steps] == nodes)
        is_visited = (is_earlier & (nodes[:, None] == nodes)).any(axis=1)
        walk_records.append((is_correct, is_same_node, find_new_edges(nodes), is_visited))
    is_correct, is_same_node, is_new_edge, is_visited = map(np.concatenate, zip(*walk_records, strict=True))
    return WalkScores(
        new_edges=is_correct[is_new_edge].mean(dtype=states.dtype),
        taken_edges=is_correct[is_visited & ~is_new_edge].mean(dtype=states.dtype),
        same_place=is_same_node[is_new_edge].mean(dtype=states.dtype),
    )


def _compute_distances(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return (queries, keys) squared distances minus each query's squared norm, which preserves argmin."""
    return np.square(keys).sum(axis=1) - 2 * queries @ keys.T
