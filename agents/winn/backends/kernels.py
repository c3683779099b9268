"""The backend for the paper's network, on the hand-written kernels of a CPU or a GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from agents.arrays import move_to_device
from agents.backbone.small_cnn import SmallCNN
from agents.kernels import deferral
from agents.kernels.dispatch import make_ops
from agents.kernels.loss import compute_loss_gradient
from agents.kernels.ops import AdamState, Array, ForwardPass, compute_adam_schedule
from agents.storage import state
from agents.storage.tensor_files import Arrays
from agents.torch_settings import use_torch_defaults
from agents.winn.layout import compute_attention_columns, get_small_cnn_layouts
from wcst_env.factors import IMAGE_SHAPE

_ALL_RUNS = slice(None)


class KernelBackend:
    """A `FusedBackend` that computes in preallocated buffers. On a GPU, each step is a CUDA graph.

    The protocol documents the public methods. The *sensitivity* is dlogit/dmodulation, from which follow
    dlogit/dc = W_attn sensitivity, and dlogit/dW_attn = outer(c, sensitivity).

    Attributes:
        attention: The attention weights with Adam's averages, each (runs, context size, units).
        readout: The readout weights with Adam's averages, each (runs, 1, features + 1).
    """

    name = "kernels"

    @use_torch_defaults()
    def __init__(self, backbone: SmallCNN, weights: Sequence[Arrays], slow_rate: float, device: str) -> None:
        self._backbone = backbone
        self._backbone_checksum = backbone.checksum
        self._slow_rate = slow_rate
        self._device = device
        self._ops = ops = make_ops(device)
        self._network = ops.make_network(backbone)
        self.uses_torch = device != "cpu"
        self.supports_fused_step = not ops.defers  # on a CPU, no run waits for another's search
        run_count = len(weights)
        context_size = len(weights[0]["attention"])

        def make_zeros(*shape: int) -> Array:
            return ops.make_array(np.zeros((run_count, *shape)))

        def make_adam_state(values: np.ndarray, make_array: Any) -> AdamState:
            zeros = np.zeros_like(values)
            return AdamState(make_array(values), make_array(zeros), make_array(zeros))

        # The state that persists from one image to the next.
        attention = np.stack([run_weights["attention"] for run_weights in weights])
        readout = np.stack([run_weights["readout"][None] for run_weights in weights])
        self.attention = make_adam_state(attention, ops.make_attention_array)
        self.readout = make_adam_state(readout, ops.make_array)
        self._deferred = ops.make_deferred_array(np.zeros((run_count, deferral.ROW_COUNT, backbone.units)))
        self._may_have_deferred = np.ones(run_count, bool)  # on a GPU, only from a saved state
        self._device_contexts = make_zeros(context_size)
        self._modulation = ops.make_array(np.ones((run_count, backbone.units)))
        self._step_count = np.zeros((), np.int64)

        # With `step_fused`: each run's slow steps beyond `_step_count`, and whether `contexts` is stale.
        self._extra_step_counts = np.zeros(run_count, np.int64)
        self._is_context_stale = np.zeros(run_count, bool)

        # The current images, and the results of the passes on them.
        self._images = ops.make_array(np.zeros((run_count, *IMAGE_SHAPE)), np.uint8)
        self._first_layer = make_zeros(backbone.shapes[0].units)
        self._readout_input = make_zeros(backbone.features + 1)
        self._device_logits = make_zeros()
        self._sensitivity = make_zeros(backbone.units)
        self._has_sensitivity = True

        # The inputs of the steps. While they are 0, the calls that a capture makes change nothing.
        self._loss_gradients = make_zeros(1)
        self._context_step_sizes = make_zeros(1)
        self._adam_schedule = ops.make_array(compute_adam_schedule(0, 1).repeat(run_count, axis=0))

        # `evaluate_contexts` reuses its modulation while the step count and the contexts are the same.
        self._cache_key: tuple[int, bytes] | None = None
        self._cached_modulation: Array = None

        # The host's copies.
        self.logits = np.zeros(run_count, np.float32)
        self.contexts = np.zeros((run_count, context_size), np.float32)

        self._run_forward = ops.capture_step(self._forward_images)
        self._run_backward = ops.capture_step(
            lambda: self._compute_sensitivity(_ALL_RUNS, self._forward_pass)
        )
        self._run_weight_step = ops.capture_step(self._update_weights)
        self._run_fused_step = ops.capture_step(self._update_contexts_and_weights)
        self._context_steps = [
            (group, ops.capture_step(partial(self._update_contexts, group)))
            for group in ops.group_runs(run_count)
        ]

    def forward(self, images: Any) -> np.ndarray:
        self._ops.write_array(self._images, images)
        return self.repeat_forward()

    def repeat_forward(self) -> np.ndarray:
        self._run_forward()
        logits = self._ops.read_array(self._device_logits)
        self.logits[:] = logits
        self._has_sensitivity = False
        if self.supports_fused_step:  # a GPU computes it while the host steps the environment
            self._ensure_sensitivity()
        return logits

    def compute_activity(self) -> np.ndarray:
        return self._ops.read_array(self._forward_pass.features * self._modulation)[:, self._activity_order]

    @contextmanager
    def open_search(self, runs: np.ndarray) -> Iterator[None]:
        """Flush the deferred steps of `runs` on entry, and copy the contexts to the host on exit."""
        self._ensure_sensitivity()
        for group, _ in self._context_steps:
            if True in runs[group].tolist():
                self._flush_deferred_steps(group)
        yield
        self.contexts[:] = self._ops.read_array(self._device_contexts)

    def step_contexts(self, runs: np.ndarray, labels: np.ndarray, rate: float) -> None:
        """Take one gradient descent step of size `rate` on the contexts of `runs`, given `labels`."""
        step_sizes = rate * runs * compute_loss_gradient(self.logits, labels)
        self._ops.write_array(self._context_step_sizes, step_sizes[:, None])
        is_selected = runs.tolist()
        for group, run_context_step in self._context_steps:
            if True in is_selected[group]:
                run_context_step()
        self.logits[:] = self._ops.read_array(self._device_logits)

    def step_weights(self, loss_gradients: np.ndarray) -> None:
        if self._slow_rate == 0:
            return
        self._ensure_sensitivity()
        if not self._ops.defers:
            self._flush_deferred_steps(_ALL_RUNS)
        step_count = int(self._step_count) + 1
        self._step_count[()] = step_count
        self._ops.write_array(self._adam_schedule, compute_adam_schedule(self._slow_rate, step_count))
        self._ops.write_array(self._loss_gradients, loss_gradients[:, None])
        self._run_weight_step()

    def step_fused(
        self, context_runs: np.ndarray, weight_runs: np.ndarray, labels: np.ndarray, rate: float
    ) -> None:
        """Step the contexts of `context_runs` and the slow weights of `weight_runs` in one captured graph."""
        loss_gradients = compute_loss_gradient(self.logits, labels)
        step_sizes = rate * context_runs * loss_gradients
        self._flush_deferred_steps(_ALL_RUNS)
        if (weight_runs & self._is_context_stale).any():  # a run that finishes its image logs its context
            self.contexts[:] = self._ops.read_array(self._device_contexts)
            self._is_context_stale[:] = False
        step_numbers = self._step_count + self._extra_step_counts + 1
        self._ops.write_array(
            self._adam_schedule, compute_adam_schedule(self._slow_rate * weight_runs, step_numbers)
        )
        self._ops.write_array(self._loss_gradients, loss_gradients[:, None])
        if step_sizes.any():
            self._ops.write_array(self._context_step_sizes, step_sizes[:, None])
            self._is_context_stale |= step_sizes != 0
            self._run_fused_step()
        else:
            self._run_weight_step()
        self._extra_step_counts += weight_runs
        common_step_count = self._extra_step_counts.min()
        self._step_count += common_step_count
        self._extra_step_counts -= common_step_count

    def compute_jacobian(self) -> np.ndarray:
        self._ensure_sensitivity()
        self._flush_deferred_steps(_ALL_RUNS)
        return self._ops.read_array(self._ops.multiply_attention(self.attention.weights, self._sensitivity))

    def evaluate_contexts(self, image: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        self._flush_deferred_steps(slice(1))
        cache_key = (int(self._step_count), contexts.tobytes())
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._cached_modulation = 1 + self._ops.make_array(contexts) @ self.attention.weights[0]
        first_layer = self._network.compute_first_layer(self._ops.make_array(image[None], np.uint8))
        forward_pass = self._network.forward(first_layer, self._cached_modulation, self.readout.weights[0])
        return self._ops.read_array(forward_pass.logits)

    def predict_logits(self, run: int, images: Any, contexts: np.ndarray) -> np.ndarray:
        runs = slice(run, run + 1)
        if np.array_equal(contexts, self.contexts[runs]):
            modulation = self._modulation[runs]
        else:
            attention, deferred, context, epsilon = self._get_deferral_arguments(runs)
            if deferred[:, [deferral.PENDING_CONTEXT, deferral.PENDING_MEAN]].any():
                attention = deferral.apply_deferred_steps(attention, deferred, context, epsilon)
            modulation = 1 + self._ops.make_array(contexts) @ attention.weights[0]
        first_layers = self._network.compute_first_layer(move_to_device(images, self._device))
        readout = self.readout.weights[run]
        passes = (self._network.forward(layer[None], modulation, readout) for layer in first_layers)
        return np.array([self._ops.read_array(forward_pass.logits) for forward_pass in passes])

    def set_context(self, run: int, context: np.ndarray) -> None:
        self._flush_deferred_steps(slice(run, run + 1))
        self.contexts[run] = context
        self._ops.write_array(self._device_contexts[run], self.contexts[run])
        self._update_modulation(slice(run, run + 1))

    def get_weights(self, run: int) -> Arrays:
        # The deferred steps are applied to a copy, since a flush would change the rounding of later steps.
        attention = deferral.compute_current_weights(*self._get_deferral_arguments(slice(run, run + 1)))
        return {
            "attention": self._ops.read_array(attention[0]),
            "readout": self._ops.read_array(self.readout.weights[run, 0]),
        }

    def set_weights(self, run: int, weights: Mapping[str, np.ndarray]) -> None:
        if "attention" in weights:
            self._flush_deferred_steps(slice(run, run + 1))
            self._ops.write_array(self.attention.weights[run], weights["attention"])
            self._update_modulation(slice(run, run + 1))
            self._cache_key = None
        if "readout" in weights:
            self._ops.write_array(self.readout.weights[run, 0], weights["readout"])

    def state(self) -> dict[str, Any]:
        return {
            "context": self._device_contexts,
            "host_context": self.contexts,
            "modulation": self._modulation,
            "steps": self._step_count,
            "attention": _get_adam_arrays(self.attention),
            "deferred": self._deferred,
            "readout": _get_adam_arrays(self.readout),
            "backbone": self._backbone_checksum,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as placeholder weights and buffer values, since captured steps cannot be copied."""
        placeholders = {
            name: np.broadcast_to(np.int8(0), array.shape) for name, array in self.get_weights(0).items()
        }
        arguments = (self._backbone, [placeholders] * len(self.logits), self._slow_rate, self._device)
        return KernelBackend, arguments, state.copy_state(self._get_buffers())

    def __setstate__(self, saved: Arrays) -> None:
        state.restore_state(self._get_buffers(), saved)

    @cached_property
    def _activity_order(self) -> np.ndarray:
        """The indices that reorder each layer's units from channels last to channels first."""
        layouts = get_small_cnn_layouts(self._backbone)
        return np.concatenate([compute_attention_columns(layouts, layer) for layer in layouts], axis=None)

    def _get_buffers(self) -> dict[str, Any]:
        """Return `state()` and the buffers that hold an image between `forward` and `step_weights`."""
        self._ensure_sensitivity()
        return self.state() | {
            "images": self._images,
            "first_layer": self._first_layer,
            "readout_input": self._readout_input,
            "device_logits": self._device_logits,
            "sensitivity": self._sensitivity,
            "logits": self.logits,
        }

    def _ensure_sensitivity(self) -> None:
        """Compute `_sensitivity` by a backward pass, unless it is current for the last forward pass."""
        if not self._has_sensitivity:
            self._run_backward()
            self._has_sensitivity = True

    def _flush_deferred_steps(self, runs: slice) -> None:
        """Flush the deferred steps of `runs`. Required before reading attention or changing a context."""
        if self._may_have_deferred[runs].any():
            self._ops.flush_deferred_steps(*self._get_deferral_arguments(runs))
            self._may_have_deferred[runs] = self._ops.defers

    def _get_deferral_arguments(self, runs: slice) -> tuple[AdamState, Array, Array, float]:
        """Return the attention state, the deferred steps and the contexts of `runs`, and Adam's epsilon."""
        epsilon = float(compute_adam_schedule(0, max(1, int(self._step_count)))[0, 1])
        attention = AdamState(*(array[runs] for array in self.attention))
        return attention, self._deferred[runs], self._device_contexts[runs], epsilon

    # The methods below are captured, so they must not read a device value on the host.

    def _forward_images(self) -> None:
        self._first_layer[:] = self._network.compute_first_layer(self._images)
        self._forward_pass = self._compute_forward_pass(_ALL_RUNS)

    def _compute_forward_pass(self, runs: slice) -> ForwardPass:
        """Compute the layers after the first for `runs`, and store the logits and the readout's input."""
        readout = self.readout.weights[runs, 0]
        forward_pass = self._network.forward(self._first_layer[runs], self._modulation[runs], readout)
        self._readout_input[runs] = forward_pass.readout_input
        self._device_logits[runs] = forward_pass.logits
        return forward_pass

    def _compute_sensitivity(self, runs: slice, forward_pass: ForwardPass) -> None:
        """Store the sensitivity of `runs` at `forward_pass`."""
        readout = self.readout.weights[runs, 0]
        self._network.backward(forward_pass, self._modulation[runs], readout, self._sensitivity[runs])

    def _update_modulation(self, runs: slice) -> None:
        attention = self.attention.weights[runs]
        self._ops.compute_modulation(self._device_contexts[runs], attention, self._modulation[runs])

    def _descend_contexts(self, runs: slice) -> None:
        """Subtract step size * dlogit/dc from the contexts of `runs`."""
        jacobian = self._ops.multiply_attention(self.attention.weights[runs], self._sensitivity[runs])
        self._device_contexts[runs] -= self._context_step_sizes[runs] * jacobian

    def _update_contexts(self, runs: slice) -> None:
        """Take a context step in `runs`, and recompute their logits and sensitivity."""
        self._descend_contexts(runs)
        self._update_modulation(runs)
        self._compute_sensitivity(runs, self._compute_forward_pass(runs))

    def _update_contexts_and_weights(self) -> None:
        self._descend_contexts(_ALL_RUNS)
        self._update_weights()

    def _update_weights(self) -> None:
        """Take the Adam step on attention and readout, which also recomputes the modulation."""
        self._ops.step_attention(
            self.attention,
            self._deferred,
            self._device_contexts,
            self._loss_gradients,
            self._sensitivity,
            self._adam_schedule,
            self._modulation,
        )
        self._ops.step_adam_outer(
            self.readout, self._loss_gradients, self._readout_input, self._adam_schedule
        )


def _get_adam_arrays(adam: AdamState) -> dict[str, Array]:
    """Return the arrays of `adam` under their stored keys."""
    return {"weights": adam.weights, "mean": adam.mean, "square": adam.square}
