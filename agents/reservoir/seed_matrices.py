"""Products of each run's row with the matrix of its seed, on any device."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from agents.arrays import Array, get_namespace, move_to_device

STATE_DTYPE = np.float32
"""The dtype of a running reservoir and its encoder, for speed. Fits and gains are float64."""
_TILE_SIZE = 8


class _SeedGroup(NamedTuple):
    """Consecutive runs with the same seed."""

    row_indices: Array
    """The runs' indices, repeated to fill (tiles, _TILE_SIZE)."""
    matrix: Array
    run_count: int


class SeedMatrices:
    """A callable that multiplies each run's row by the matrix of its seed: (runs, n) -> (runs, m).

    One product for all runs of a seed is twice as fast as one per run. BLAS rounds differently for different
    shapes, so the rows are grouped in tiles of `_TILE_SIZE`, and no run depends on its batch.
    """

    def __init__(self, matrices: Mapping[int, np.ndarray], seeds: Sequence[int], device: str) -> None:
        device_matrices = {
            seed: move_to_device(np.ascontiguousarray(matrix, STATE_DTYPE), device)
            for seed, matrix in matrices.items()
        }
        self.run_matrices = [device_matrices[seed] for seed in seeds]
        """The matrix of each run. It is not a copy, so writing into it changes the products."""
        self._groups = []
        for seed, group in groupby(range(len(seeds)), seeds.__getitem__):
            runs = list(group)
            row_indices = np.resize(runs, (math.ceil(len(runs) / _TILE_SIZE), _TILE_SIZE))
            self._groups.append(
                _SeedGroup(move_to_device(row_indices, device), device_matrices[seed], len(runs))
            )

    def __call__(self, rows: Array) -> Array:
        products = [
            (rows[row_indices] @ matrix).reshape(-1, matrix.shape[1])[:run_count]
            for row_indices, matrix, run_count in self._groups
        ]
        return products[0] if len(products) == 1 else get_namespace(rows).concat(products)
