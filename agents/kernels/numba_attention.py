"""Numba kernels for the attention weights. `deferral.py` explains their Adam step.

Weights and averages have the shape (runs, units, context), so that each unit's values are contiguous. They
and `deferred` must come from `simd.copy_aligned_rows`, which pads rows to full vectors.

For one run, `w`, `m` and `v` are the weights and Adam's two averages, `c` is the padded context, and
`records` is the run's part of `deferred`. `i` indexes units, and `r` the elements of the context.
"""

from typing import Any

import numpy as np
from numpy import float32

from agents.kernels.deferral import (
    CONTEXT_EFFECT,
    GROWTH,
    MEAN,
    MEAN_DECAY,
    MEAN_EFFECT,
    PENDING_CONTEXT,
    PENDING_MEAN,
    PRODUCT,
    SQUARE,
    SQUARE_LIMIT,
    TOLERANCE,
)
from agents.kernels.ops import BETA1, BETA2, TINY_GRADIENT, TINY_SQUARE
from agents.kernels.simd import (
    LANES,
    broadcast,
    compute_abs,
    compute_sqrt,
    count_trailing_zeros,
    kernel,
    load,
    pack_bits,
    prefetch,
    round_up_to_lanes,
    select_lanes,
    store,
    sum_lanes,
)
from wcst_env.common.compiling import inline_kernel

_MAX_GROWTH = 0.1
"""A unit is flushed at least every 190 steps, so that no average decays to a denormal number."""
_PREFETCH_DISTANCE = 8
"""The prefetch distance in `due_units`, whose weights are not contiguous in memory."""
_MEAN_RATE, _SQUARE_RATE, _GROWTH_FACTOR = 1 - BETA1, 1 - BETA2, BETA2**-0.5


@kernel
def compute_modulation(contexts: Any, weights: Any, modulation: Any) -> None:
    """Write 1 + `weights` @ `contexts` into `modulation` (runs, units)."""
    for run in range(len(weights)):
        w = weights[run]
        c = _pad_context(contexts[run])
        out = modulation[run]
        for i in range(len(w)):
            product = broadcast(0.0)
            for r in range(0, len(c), LANES):
                product += load(c, r) * load(w, i * len(c) + r)
            out[i] = float32(1) + sum_lanes(product)


@kernel
def multiply_attention(weights: Any, sensitivity: Any) -> np.ndarray:
    """Return `sensitivity` (runs, units) @ `weights`, of shape (runs, context)."""
    run_count, unit_count, size = weights.shape
    products = np.empty((run_count, round_up_to_lanes(size)), float32)
    row_length = round_up_to_lanes(size)
    active = np.empty(unit_count + 1, np.int64)
    for run in range(run_count):
        w, factors, count = weights[run], sensitivity[run], 0
        for i in range(unit_count):  # half of the units are inactive, and their weights need not be read
            active[count] = i
            count += factors[i] != 0
        for r in range(0, row_length, LANES):
            product = broadcast(0.0)
            for n in range(count):
                product += factors[active[n]] * load(w, active[n] * row_length + r)
            store(products, run * row_length + r, product)
    return products[:, :size]


@kernel
def flush_deferred_steps(
    weights: Any, mean: Any, square: Any, deferred: Any, contexts: Any, epsilon: Any
) -> None:
    """Apply all steps in `deferred` to `weights`, `mean` and `square`, in place."""
    for run in range(len(weights)):
        w = weights[run]
        m = mean[run]
        v = square[run]
        records = deferred[run]
        c = _pad_context(contexts[run])
        for i in range(len(w)):
            if records[MEAN_DECAY, i] > 0:
                _flush_unit(i, w, m, v, records, c, epsilon)
            records[SQUARE_LIMIT, i] = 0  # the context is about to change, so no unit may defer its next step


@kernel
def step_attention(
    weights: Any,
    mean: Any,
    square: Any,
    deferred: Any,
    contexts: Any,
    loss_gradients: Any,
    sensitivity: Any,
    schedule: Any,
    modulation: Any,
) -> None:
    """Take or defer one Adam step for each unit, and write the resulting gains into `modulation`."""
    rate, epsilon, unit_count = schedule[0, 0], schedule[0, 1], weights.shape[1]
    gradients = np.zeros(round_up_to_lanes(unit_count), float32)
    gains = np.empty(round_up_to_lanes(unit_count), float32)
    due_units = np.empty(len(gradients), np.int64)
    for run in range(len(weights)):
        w = weights[run]
        m = mean[run]
        v = square[run]
        records = deferred[run]
        c = _pad_context(contexts[run])
        loss_gradient, run_sensitivity, out = loss_gradients[run, 0], sensitivity[run], modulation[run]
        for i in range(unit_count):
            gradients[i] = (
                loss_gradient * run_sensitivity[i]
                if abs(loss_gradient * run_sensitivity[i]) > TINY_GRADIENT
                else float32(0)
            )
        count = _defer_steps(records, gradients, rate, due_units, gains)
        for n, i in enumerate(due_units[:count]):
            prefetch_start = due_units[min(n + _PREFETCH_DISTANCE, count - 1)] * len(c)
            for r in range(prefetch_start, prefetch_start + len(c), LANES):
                prefetch(w, r)
                prefetch(m, r)
                prefetch(v, r)
            if i < unit_count:
                if records[MEAN_DECAY, i] > 0:
                    _flush_unit(i, w, m, v, records, c, epsilon)
                gains[i] = float32(1) + _step_unit(i, w, m, v, records, c, gradients[i], rate, epsilon)
        for i in range(unit_count):
            out[i] = gains[i]


@inline_kernel
def _defer_steps(records: Any, gradients: Any, rate: Any, due_units: Any, gains: Any) -> int:
    """Defer each unit's step if `records` allow it. List the other units in `due_units`; return the count."""
    row_length, count = len(gradients), 0
    for i in range(0, row_length, LANES):
        g = load(gradients, i)
        mean = load(records, MEAN * row_length + i)
        square = load(records, SQUARE * row_length + i)
        mean_decay = load(records, MEAN_DECAY * row_length + i)
        growth = load(records, GROWTH * row_length + i)
        next_square = BETA2 * square + _SQUARE_RATE * g * g
        is_due = (next_square >= load(records, SQUARE_LIMIT * row_length + i)) | (growth > _MAX_GROWTH)
        mean = select_lanes(is_due, mean, BETA1 * mean + _MEAN_RATE * g)
        mean_decay = select_lanes(is_due, mean_decay, BETA1 * mean_decay + _MEAN_RATE)
        growth = select_lanes(is_due, growth, _GROWTH_FACTOR * growth + (_GROWTH_FACTOR - 1.0))
        size = select_lanes(is_due, 0.0, rate * (1.0 + growth))
        pending_context = load(records, PENDING_CONTEXT * row_length + i) + size * mean
        pending_mean = load(records, PENDING_MEAN * row_length + i) + size * (1.0 - mean_decay)
        pending = pending_context * load(records, CONTEXT_EFFECT * row_length + i)
        pending = pending + pending_mean * load(records, MEAN_EFFECT * row_length + i)
        store(gains, i, 1.0 + (load(records, PRODUCT * row_length + i) - pending))
        store(records, MEAN * row_length + i, mean)
        store(records, SQUARE * row_length + i, select_lanes(is_due, square, next_square))
        store(records, MEAN_DECAY * row_length + i, mean_decay)
        store(records, GROWTH * row_length + i, growth)
        store(records, PENDING_CONTEXT * row_length + i, pending_context)
        store(records, PENDING_MEAN * row_length + i, pending_mean)
        due_bits = pack_bits(is_due)
        while due_bits:
            due_units[count] = i + count_trailing_zeros(due_bits)
            count, due_bits = count + 1, due_bits & (due_bits - 1)
    return count


@inline_kernel
def _flush_unit(i: int, w: Any, m: Any, v: Any, records: Any, c: Any, epsilon: Any) -> None:
    """Apply the deferred steps of unit `i` in place, as `deferral.apply_deferred_steps` does."""
    pending_context = records[PENDING_CONTEXT, i]
    pending_mean = records[PENDING_MEAN, i]
    new_mean = records[MEAN, i]
    new_square = records[SQUARE, i]
    mean_factor = float32(1) - records[MEAN_DECAY, i]
    square_factor = float32(1) / (float32(1) + records[GROWTH, i]) ** 2
    for r in range(0, len(c), LANES):
        offset, context = i * len(c) + r, load(c, r)
        mean, square = load(m, offset), load(v, offset)
        store(
            w,
            offset,
            load(w, offset)
            - (pending_context * context + pending_mean * mean) / (compute_sqrt(square) + epsilon),
        )
        store(m, offset, mean_factor * mean + new_mean * context)
        store(v, offset, square_factor * square + new_square * context * context)
    records[MEAN, i] = records[SQUARE, i] = records[MEAN_DECAY, i] = records[GROWTH, i] = records[
        PENDING_CONTEXT, i
    ] = records[PENDING_MEAN, i] = 0


@inline_kernel
def _step_unit(i: int, w: Any, m: Any, v: Any, records: Any, c: Any, g: Any, rate: Any, epsilon: Any) -> Any:
    """Take an ordinary step on unit `i` with gradient `g` * `c`, reset its records, and return c . w."""
    product = context_effect = mean_effect = scaled_norm = broadcast(0.0)
    for r in range(0, len(c), LANES):
        offset, context = i * len(c) + r, load(c, r)
        gradient = g * context
        mean = BETA1 * load(m, offset) + _MEAN_RATE * gradient
        square = BETA2 * load(v, offset) + _SQUARE_RATE * gradient * gradient
        mean = select_lanes(compute_abs(mean) > TINY_GRADIENT, mean, 0.0)
        square = select_lanes(square > TINY_SQUARE, square, TINY_SQUARE)
        inverse = 1.0 / (compute_sqrt(square) + epsilon)
        weights = load(w, offset) - rate * mean * inverse
        scaled = context * inverse
        store(w, offset, weights)
        store(m, offset, mean)
        store(v, offset, square)
        product += context * weights
        context_effect += scaled * context
        mean_effect += scaled * mean
        scaled_norm += scaled * scaled
    records[PRODUCT, i], records[CONTEXT_EFFECT, i], records[MEAN_EFFECT, i] = (
        sum_lanes(product),
        sum_lanes(context_effect),
        sum_lanes(mean_effect),
    )
    records[SQUARE_LIMIT, i] = TOLERANCE / (sum_lanes(scaled_norm) + TOLERANCE)
    return records[PRODUCT, i]


@inline_kernel
def _pad_context(context: Any) -> np.ndarray:
    padded = np.zeros(round_up_to_lanes(len(context)), float32)
    for r in range(len(context)):
        padded[r] = context[r]
    return padded
