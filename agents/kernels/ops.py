"""The device-specific primitives from which WiNN's kernel backend and the CNN baselines are built.

Callers otherwise use only the arithmetic and indexing that NumPy and torch share.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from agents.backbone.small_cnn import SmallCNN

Array = Any
BETA1, BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8
# Adam's averages decay towards 0 in inactive units, and many CPUs are far slower on denormal numbers. Values
# this small change a weight by less than 1e-12.
TINY_GRADIENT, TINY_SQUARE = np.float32(1e-16), np.float32(1e-34)


class AdamState(NamedTuple):
    """Weights (runs, rows, columns) with Adam's moving averages of the gradient and of its square."""

    weights: Array
    mean: Array
    square: Array


def compute_adam_schedule(rate: Any, step: Any) -> np.ndarray:
    """Return Adam's bias-corrected step size and epsilon for step number `step`, counted from 1.

    For scalar arguments the shape is (1, 2). For arrays it is (runs, 2), which only `TorchOps` accepts; a run
    whose `rate` is 0 then keeps its weights and averages.
    """
    correction = (1 - BETA2**step) ** 0.5
    schedule = np.array([rate * correction / (1 - BETA1**step), ADAM_EPSILON * correction], np.float32)
    return schedule.reshape(2, -1).T


class ForwardPass(NamedTuple):
    """The results of `KernelNetwork.forward` for n images."""

    features: Array
    """The activity of all layers before the modulation, concatenated: (n, units)."""
    readout_input: Array
    """The last layer's modulated activity, followed by a 1 for the bias: (n, features + 1)."""
    logits: Array
    saved: Any
    """Intermediate values for `backward`."""


class KernelNetwork(Protocol):
    """x[l] = ReLU(LayerNorm(W_cnn[l] x[l-1])) * (1 + W_attn[l] c), and a linear readout.

    `modulation` is the last factor, concatenated over layers. `readout` is (n, features + 1), and its last
    entry is the bias.
    """

    def compute_first_layer(self, images: Array) -> Array:
        """Map (n, 64, 64, 3) uint8 `images` to the first layer's features, which no context affects."""

    def forward(self, first: Array, modulation: Array, readout: Array) -> ForwardPass:
        """Compute the layers after `first`, and the logits. An argument with one row is broadcast."""

    def backward(self, forward: ForwardPass, modulation: Array, readout: Array, out: Array) -> None:
        """Write dlogit/dmodulation at the pass `forward` into `out` (n, units)."""


class Ops(Protocol):
    """Array allocation, transfers and in-place updates on one device."""

    defers: bool
    """Whether `step_attention` leaves steps in `deferred`."""

    def make_array(self, values: np.ndarray, dtype: Any = np.float32) -> Array:
        """Return a copy of `values` on the device."""

    def make_deferred_array(self, values: np.ndarray) -> Array:
        """Return a device copy of `values` (runs, rows, units) in the memory layout of `deferred`."""

    def make_attention_array(self, values: np.ndarray) -> Array:
        """Return a device copy of `values` (runs, context, units) in the attention weights' layout."""

    def view_tensor(self, tensor: Any) -> Array:
        """Return an array that shares its memory with the torch `tensor`."""

    def write_array(self, target: Array, values: Array) -> None:
        """Copy `values` into the device array `target` without synchronising."""

    def read_array(self, array: Array) -> np.ndarray:
        """Return a host copy of the device `array`."""

    def make_network(self, backbone: SmallCNN) -> KernelNetwork:
        """Return the forward and backward passes of `backbone` on the device."""

    def compute_modulation(self, contexts: Array, attention: Array, modulation: Array) -> None:
        """Write 1 + `contexts` (runs, context) @ `attention` (runs, context, units) into `modulation`."""

    def multiply_attention(self, attention: Array, sensitivity: Array) -> Array:
        """Return `attention` (runs, context, units) times `sensitivity` (runs, units): (runs, context)."""

    def step_adam_outer(self, state: AdamState, left: Array, right: Array, schedule: Array) -> Any:
        """Take one Adam step on `state` in place, with the outer product of `left` and `right` as gradient.

        `schedule` is the result of `compute_adam_schedule`.
        """

    def step_attention(
        self,
        state: AdamState,
        deferred: Array,
        contexts: Array,
        loss_gradients: Array,
        sensitivity: Array,
        schedule: Array,
        modulation: Array,
    ) -> None:
        """Take one Adam step on the attention weights `state`, and update `modulation`.

        The gradient is the outer product of `contexts` and `loss_gradients` (runs, 1) * `sensitivity` (runs,
        units).
        """

    def flush_deferred_steps(
        self, state: AdamState, deferred: Array, contexts: Array, epsilon: float
    ) -> None:
        """Apply to `state`, in place, the steps that were deferred under `contexts`."""

    def group_runs(self, run_count: int) -> list[slice]:
        """Partition `run_count` runs into the slices whose context steps are computed together."""

    def capture_step(self, step: Callable[[], None]) -> Callable[[], None]:
        """Return a function that repeats `step` with little overhead. Capturing may call `step`."""
