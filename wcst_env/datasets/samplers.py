"""Sample the cells, poses and scenes of a stimulus set. A seed's trials depend on the call order."""

from collections.abc import Iterable, Sequence

import numpy as np

from wcst_env.datasets.protocols import RulePartition, StimulusSet
from wcst_env.rules import Rule


def sample_integers(rng: np.random.Generator, bounds: Iterable[int], counts: Sequence[int]) -> np.ndarray:
    """Return the concatenation of `rng.integers(bound, size=count)` for each of `bounds` and `counts`.

    NumPy gives the same numbers for scalar and array calls, and one array call costs five scalar calls.
    """
    if sum(counts) < 5:
        values = [
            rng.integers(bound) for bound, count in zip(bounds, counts, strict=True) for _ in range(count)
        ]
        return np.array(values, np.int64)
    return rng.integers(0, np.array([*bounds]).repeat(counts))


def sample_cells(
    partition: RulePartition, positive_count: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` cell indices in random order, of which `positive_count` follow the rule."""
    negatives, positives = partition.negative_indices, partition.positive_indices
    negative_count = count - positive_count
    indices = sample_integers(rng, (len(negatives), len(positives)), (negative_count, positive_count))
    cells = np.concatenate((negatives[indices[:negative_count]], positives[indices[negative_count:]]))
    rng.shuffle(cells)
    return cells


def sample_balanced_cells(partition: RulePartition, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` cell indices, of which half follow the rule. An odd `count` is rounded at random."""
    return sample_cells(partition, (count + int(rng.integers(2))) // 2, count, rng)


def sample_poses(stimulus_set: StimulusSet, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` uniform values of each pose factor, as a (pose factors, count) array."""
    sizes = stimulus_set.pose_sizes
    return sample_integers(rng, sizes.values(), [count] * len(sizes)).reshape(len(sizes), count)


def apply_poses(stimulus_set: StimulusSet, cells: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Return the (..., factors) scenes of the cell indices `cells`, with `poses` (pose factors, ...)."""
    scenes = stimulus_set.cells[cells]
    scenes[..., [*stimulus_set.pose_sizes]] = poses.transpose(*range(1, poses.ndim), 0)
    return scenes


def sample_balanced_scenes(
    stimulus_set: StimulusSet, rule: Rule, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (count, factors) scenes, of which half follow `rule`."""
    cells = sample_balanced_cells(stimulus_set.partition_cells(rule), count, rng)
    return apply_poses(stimulus_set, cells, sample_poses(stimulus_set, count, rng))
