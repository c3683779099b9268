"""The primitives for a CPU, where Numba computes each run independently."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32

from agents.kernels import numba_attention
from agents.kernels.numba_network import NumbaNetwork
from agents.kernels.ops import BETA1, BETA2, TINY_GRADIENT, TINY_SQUARE, AdamState
from agents.kernels.simd import copy_aligned, copy_aligned_rows, kernel


@kernel
def _step_adam(
    weights: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    schedule: np.ndarray,
) -> None:
    """Take one Adam step in place on the gradient `left` (runs, rows) x `right` (runs, columns)."""
    run_count, rows, columns = weights.shape
    step_size, epsilon = schedule[0, 0], schedule[0, 1]
    for run in range(run_count):
        for row in range(rows):
            factor = left[run, row]
            for i in range(columns):
                gradient = factor * right[run, i]
                gradient = gradient if abs(gradient) > TINY_GRADIENT else float32(0)
                m = float32(BETA1) * mean[run, row, i] + float32(1 - BETA1) * gradient
                v = float32(BETA2) * square[run, row, i] + float32(1 - BETA2) * gradient * gradient
                mean[run, row, i] = m if abs(m) > TINY_GRADIENT else float32(0)
                square[run, row, i] = max(v, TINY_SQUARE)
                weights[run, row, i] -= step_size * m / (np.sqrt(v) + epsilon)


class NumbaOps:
    """The `Ops` for a CPU, on NumPy arrays. `Ops` documents the methods."""

    make_network = NumbaNetwork
    make_array = staticmethod(copy_aligned)
    make_deferred_array = staticmethod(copy_aligned_rows)
    defers = True

    def make_attention_array(self, values: np.ndarray) -> np.ndarray:
        return copy_aligned_rows(values.mT).mT

    def view_tensor(self, tensor: Any) -> np.ndarray:
        return tensor.numpy()

    def write_array(self, target: np.ndarray, values: np.ndarray) -> None:
        target[...] = values

    def read_array(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def compute_modulation(self, contexts: np.ndarray, attention: np.ndarray, modulation: np.ndarray) -> None:
        numba_attention.compute_modulation(contexts, attention.mT, modulation)

    def multiply_attention(self, attention: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        return numba_attention.multiply_attention(attention.mT, sensitivity)

    def step_adam_outer(
        self, state: AdamState, left: np.ndarray, right: np.ndarray, schedule: np.ndarray
    ) -> None:
        _step_adam(*state, left, right, schedule)

    def step_attention(self, state: AdamState, *arguments: Any) -> None:
        numba_attention.step_attention(state.weights.mT, state.mean.mT, state.square.mT, *arguments)

    def flush_deferred_steps(
        self, state: AdamState, deferred: np.ndarray, contexts: np.ndarray, epsilon: float
    ) -> None:
        numba_attention.flush_deferred_steps(
            *(array.mT for array in state), deferred, contexts, float32(epsilon)
        )

    def group_runs(self, run_count: int) -> list[slice]:
        return [slice(run, run + 1) for run in range(run_count)]

    def capture_step(self, step: Callable[[], None]) -> Callable[[], None]:
        return step
