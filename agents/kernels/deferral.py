"""Deferred Adam: on a CPU, steps on the attention weights of units with negligible gradients are batched.

While the context c stays the same, the gradient of a unit's weights is c times a scalar. So k steps after
those weights were last updated, their averages are

    m = beta1^k m0 + c M        v = beta2^k v0 + c^2 V

where M and V are Adam's averages of that scalar. On most images the loss is near 0, and c^2 V is much smaller
than v0. The denominator sqrt(v) then only decays, so two coefficients for each unit describe the sum of the
steps and their effect on `W_attn c`. To *flush* a unit is to apply that sum to its weights. A unit is
flushed, and takes an ordinary step, as soon as c^2 V / v would exceed `TOLERANCE`. All units are flushed
before the context changes.
"""

import numpy as np

from agents.kernels.ops import AdamState, Array

TOLERANCE = np.float32(0.1)
"""The upper bound on c^2 V / v, summed over a unit's weights."""

# The rows of `deferred`, which is (runs, ROW_COUNT, units). With all of them zero, nothing is deferred.
ROW_COUNT = 10
(
    MEAN,  # M
    SQUARE,  # V
    MEAN_DECAY,  # 1 - beta1^k
    GROWTH,  # beta2^(-k/2) - 1
    PENDING_CONTEXT,  # the weights have yet to decrease by (PENDING_CONTEXT c + PENDING_MEAN m0) / sqrt(v0)
    PENDING_MEAN,
    PRODUCT,  # c . weights, at the last ordinary step
    CONTEXT_EFFECT,  # c . (c / sqrt(v0))
    MEAN_EFFECT,  # c . (m0 / sqrt(v0))
    SQUARE_LIMIT,  # the V at which the unit must take an ordinary step
) = range(ROW_COUNT)


def compute_current_weights(state: AdamState, deferred: Array, contexts: Array, epsilon: float) -> Array:
    """Return a copy of `state.weights` (runs, context, units) with the steps in `deferred` applied."""
    pending = deferred[:, PENDING_MEAN, None] * state.mean
    # Transposed, to match the CPU's memory layout of `state`.
    pending += (deferred[:, PENDING_CONTEXT, :, None] * contexts[:, None]).mT
    pending /= state.square**0.5 + epsilon
    return state.weights - pending


def apply_deferred_steps(state: AdamState, deferred: Array, contexts: Array, epsilon: float) -> AdamState:
    """Return a copy of `state` (runs, context, units) with the steps in `deferred` applied."""
    c = contexts[:, :, None]
    rows = [deferred[:, row, None] for row in range(ROW_COUNT)]
    return AdamState(
        compute_current_weights(state, deferred, contexts, epsilon),
        (1 - rows[MEAN_DECAY]) * state.mean + rows[MEAN] * c,
        state.square / (1 + rows[GROWTH]) ** 2 + rows[SQUARE] * c**2,
    )
