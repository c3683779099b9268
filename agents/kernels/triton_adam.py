"""Adam as one Triton kernel, which reads and writes each weight once and never stores the gradient."""

import torch
import triton
import triton.language as tl

from agents.kernels.ops import BETA1, BETA2, AdamState

_TILE_SIZE = 2048


@triton.jit
def _step_adam(  # type: ignore[no-untyped-def]  # Triton reads annotations as compile-time constants
    weights,
    mean,
    square,
    left,
    right,
    schedule,
    result,
    rows: tl.constexpr,
    columns: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    beta1: tl.constexpr,
    beta2: tl.constexpr,
):
    """Update one tile of columns of one run. A run whose step size is 0 keeps its averages."""
    run = tl.program_id(1).to(tl.int64)
    row = tl.arange(0, tile_rows)[:, None]
    column = tl.program_id(0) * tile_columns + tl.arange(0, tile_columns)
    offsets = (run * rows + row) * columns + column[None, :]
    mask = (row < rows) & (column[None, :] < columns)
    factor = tl.load(left + run * rows + row, row < rows, 0.0)
    gradient = factor * tl.load(right + run * columns + column, column < columns, 0.0)[None, :]
    step_size = tl.load(schedule + 2 * run)
    epsilon = tl.load(schedule + 2 * run + 1)
    m = tl.load(mean + offsets, mask, 0.0)
    v = tl.load(square + offsets, mask, 0.0)
    m = tl.where(step_size > 0, beta1 * m + (1 - beta1) * gradient, m)
    v = tl.where(step_size > 0, beta2 * v + (1 - beta2) * gradient * gradient, v)
    weight = tl.load(weights + offsets, mask, 0.0) - step_size * m / (tl.sqrt(v) + epsilon)
    tl.store(mean + offsets, m, mask)
    tl.store(square + offsets, v, mask)
    tl.store(weights + offsets, weight, mask)
    tl.store(result + run * columns + column, tl.sum(factor * weight, axis=0), column < columns)


def step_adam_outer(
    state: AdamState, left: torch.Tensor, right: torch.Tensor, schedule: torch.Tensor
) -> torch.Tensor:
    """Take one Adam step on `state` with the gradient `left` x `right`, and return `left` @ new weights."""
    run_count, rows, columns = state.weights.shape
    tile_rows = triton.next_power_of_2(rows)
    tile_columns = max(16, min(256, _TILE_SIZE // tile_rows))
    result = torch.empty_like(right)
    schedule = schedule.expand(run_count, 2).contiguous()
    with torch.cuda.device_of(result):  # Triton launches on the current device, wherever its arguments are
        _step_adam[triton.cdiv(columns, tile_columns), run_count](
            *state, left, right, schedule, result, rows, columns, tile_rows, tile_columns, BETA1, BETA2
        )
    return result
