"""The backend for any `WiNN` model and any context optimiser, on torch's autograd."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agents.backbone.stages import ConvStage
from agents.generators import get_global_generator, seed_torch
from agents.kernels.dispatch import make_ops
from agents.kernels.ops import AdamState, Array, compute_adam_schedule
from agents.storage import state
from agents.storage.tensor_files import Arrays
from agents.torch_settings import disable_onednn, use_torch_defaults
from agents.winn.backends.derivatives import CompiledDifferentiator, Derivatives, EagerDifferentiator
from agents.winn.backends.optimisers import resolve_optimiser, step_optimiser
from agents.winn.network import WiNNModule, compute_backbone_checksum

COMPILED_AFTER = 10_000
"""The slow step count from which the model is compiled. A shorter run would not recover the compile time."""


class _Snapshot(NamedTuple):
    """The state that a copy of an `AutogradBackend` needs in addition to the constructor arguments."""

    run_states: list[Arrays]
    images: Tensor | None
    forward_seed: int
    backbone_checksum: str


class AutogradBackend:
    """A `Backend` whose runs share the stages of `model`. The protocol documents the public methods."""

    supports_fused_step = False
    uses_torch = True

    @use_torch_defaults()
    def __init__(
        self,
        model: WiNNModule,
        weights: Sequence[Arrays],
        slow_rate: float,
        device: str = "cpu",
        optimiser: Any = "sgd",
        seed: int = 0,
    ) -> None:
        run_count = len(weights)
        self._copy_arguments = (slow_rate, device, optimiser, seed)
        self._model = model.to(device)
        self._device = device
        self._ops = make_ops(device)

        self._contexts = [torch.zeros(model.context_size, device=device, requires_grad=True) for _ in weights]
        self._make_optimiser = resolve_optimiser(optimiser)
        self._optimisers: dict[int, torch.optim.Optimizer] = {}  # by run, during a search

        # Each slow weight has a leading axis of runs, and its two Adam averages another before that.
        self._weights = {
            name: torch.tensor(np.stack([run[name] for run in weights]), device=device).contiguous()
            for name in weights[0]
        }
        self._averages = {name: values.new_zeros(2, *values.shape) for name, values in self._weights.items()}
        self._adam_states = [
            AdamState(*map(self._view_as_rows, (values, *self._averages[name])))
            for name, values in self._weights.items()
        ]
        self._slow_rate = slow_rate
        self._step_count = np.zeros((), np.float64)
        self._loss_gradients = self._ops.make_array(np.zeros((run_count, 1)))
        self._adam_schedule = self._ops.make_array(np.zeros((run_count, 2)))

        self._eager = EagerDifferentiator(self._model, self._weights)
        self._compiled = CompiledDifferentiator(self._model, self._weights)
        is_small_cnn = all(isinstance(stage, ConvStage) for stage in model.stages)
        self._convolution_scope = disable_onednn if is_small_cnn and run_count == 1 else nullcontext
        self._backbone_checksum = compute_backbone_checksum(model)

        # Seeds for the noise of a user's model or optimiser. torch's generator state is device-specific.
        self._seed_generator = np.random.default_rng([seed, 7])
        self._forward_seed = 0
        self._images: Tensor | None = None
        self.logits = np.zeros(run_count, np.float32)

    @property
    def name(self) -> str:
        return "autograd, compiled" if self._compiled.has_succeeded else "autograd"

    @property
    def contexts(self) -> np.ndarray:
        return torch.stack(self._contexts).numpy(force=True)

    def forward(self, images: Any) -> np.ndarray:
        images = torch.as_tensor(images, device=self._device)
        self._images = images.clone(memory_format=torch.contiguous_format)  # compiled code takes one layout
        return self.repeat_forward()

    def repeat_forward(self) -> np.ndarray:
        with self._seed_torch():
            return self._compute_logits(self._draw_seed())

    def compute_activity(self) -> np.ndarray:
        """Return the activity (runs, units) of the last forward pass, recomputed with the same noise seed."""
        assert self._images is not None
        rows = []
        with seed_torch(self._device, self._forward_seed), self._convolution_scope(), torch.no_grad():
            try:
                for run, context in enumerate(self._contexts):
                    self._bind_parameters(run)
                    layers = self._model.activity(self._images[run, None], context[None])
                    rows.append(torch.cat([layer.activity.flatten() for layer in layers]))
            finally:
                self._bind_parameters(0)
        return torch.stack(rows).numpy(force=True)

    @contextmanager
    def open_search(self, runs: np.ndarray) -> Iterator[None]:
        """Discard the context optimisers of the last search, and seed torch for the search in `runs`."""
        self._optimisers.clear()
        with self._seed_torch():
            yield

    def step_contexts(self, runs: np.ndarray, labels: np.ndarray, rate: float) -> None:
        """Step the optimiser of each of `runs`, which is created with `rate` on the search's first step."""
        targets = torch.tensor(labels, dtype=torch.float32, device=self._device)
        run_indices = runs.nonzero()[0].tolist()
        for run in run_indices:
            if run not in self._optimisers:
                self._optimisers[run] = self._make_optimiser([self._contexts[run]], lr=rate)
        self._store_context_gradients(targets)
        for run in run_indices:
            step_optimiser(self._optimisers[run], partial(self._evaluate_loss, targets, run))
        self._compute_logits(self._draw_seed())

    def step_weights(self, loss_gradients: np.ndarray) -> None:
        with self._seed_torch():
            self._step_count += 1
            if self._slow_rate == 0:
                return
            self._ops.write_array(self._loss_gradients, loss_gradients[:, None])
            self._ops.write_array(
                self._adam_schedule, compute_adam_schedule(self._slow_rate, int(self._step_count))
            )
            for adam, gradient in zip(
                self._adam_states, self._derivatives.get_weight_gradients(), strict=True
            ):
                flat_gradient = self._view_as_rows(gradient.contiguous())[:, 0]
                self._ops.step_adam_outer(adam, self._loss_gradients, flat_gradient, self._adam_schedule)

    def compute_jacobian(self) -> np.ndarray:
        return self._derivatives.get_context_gradients().numpy(force=True)

    def evaluate_contexts(self, image: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        with self._seed_torch():
            images = torch.as_tensor(image, device=self._device).expand(len(contexts), -1, -1, -1)
            return self._model(images, torch.as_tensor(contexts, device=self._device)).numpy(force=True)

    def predict_logits(self, run: int, images: Any, contexts: np.ndarray) -> np.ndarray:
        """Return the logits (images, contexts) of `run`, with the noise seed of the next `forward`."""
        # `forward` draws two seeds, and the model uses the second.
        seed = int(deepcopy(self._seed_generator).bit_generator.random_raw(2)[1])
        context_tensor = torch.tensor(contexts, device=self._device)
        rows = []
        self._bind_parameters(run)
        try:
            for image in torch.as_tensor(images, device=self._device):
                with seed_torch(self._device, seed), self._convolution_scope(), torch.no_grad():
                    rows.append(self._model(image.expand(len(contexts), -1, -1, -1), context_tensor))
        finally:
            self._bind_parameters(0)
        return torch.stack(rows).numpy(force=True)

    def set_context(self, run: int, context: np.ndarray) -> None:
        self._contexts[run].detach().copy_(torch.tensor(context))

    def get_weights(self, run: int) -> Arrays:
        return {name: values[run].numpy(force=True).copy() for name, values in self._weights.items()}

    def set_weights(self, run: int, weights: Mapping[str, np.ndarray]) -> None:
        # In place, because the model, the Adam states and the compiled function all share this memory.
        for name, array in weights.items():
            self._weights[name][run].copy_(torch.tensor(array))

    def state(self) -> dict[str, Any]:
        live: dict[str, Any] = {
            "context": self._contexts,
            "noise": [self._seed_generator] * len(self._contexts),
            "backbone": self._backbone_checksum,
        }
        for name, values in self._weights.items():
            mean, square = self._averages[name]
            live[name] = {"exp_avg": mean, "exp_avg_sq": square, "weights": values, "step": self._step_count}
        return live

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy the state and the last forward pass's inputs, since its autograd graph cannot be copied."""
        runs = range(len(self.logits))
        run_states = [state.copy_state(state.select_run(self.state(), run, len(runs))) for run in runs]
        snapshot = _Snapshot(run_states, self._images, self._forward_seed, self._backbone_checksum)
        weights = [self.get_weights(run) for run in runs]
        return AutogradBackend, (self._model, weights, *self._copy_arguments), snapshot

    @use_torch_defaults()
    def __setstate__(self, snapshot: _Snapshot) -> None:
        self._backbone_checksum = snapshot.backbone_checksum
        for run, arrays in enumerate(snapshot.run_states):
            state.restore_state(state.select_run(self.state(), run, len(snapshot.run_states)), arrays)
        self._images = snapshot.images
        if snapshot.images is not None:
            with seed_torch(self._device, snapshot.forward_seed):
                self._compute_logits(snapshot.forward_seed)

    def _bind_parameters(self, run: int) -> None:
        """Make the model's parameters views of the weights of `run`. Callers must rebind run 0 after."""
        for name, values in self._weights.items():
            self._model.get_parameter(name).data = values[run]

    def _draw_seed(self) -> int:
        return self._seed_generator.bit_generator.random_raw()

    def _seed_torch(self) -> AbstractContextManager[Any]:
        """Return a scope that seeds torch from `_seed_generator` and makes convolutions exact."""
        return seed_torch(self._device, self._draw_seed())

    def _view_as_rows(self, values: Tensor) -> Array:
        """Return a view of `values` with the shape (runs, 1, weight count) that `step_adam_outer` takes."""
        return self._ops.view_tensor(values.view(len(self._contexts), 1, -1))

    def _compute_logits(self, seed: int) -> np.ndarray:
        """Run the model on the stored images with noise from `seed`, and store the logits and derivatives."""
        assert self._images is not None
        self._forward_seed = seed
        get_global_generator(self._device).manual_seed(seed)
        contexts = torch.stack(self._contexts).detach()
        with self._convolution_scope():
            derivatives = (
                self._compiled(self._images, contexts) if self._step_count >= COMPILED_AFTER else None
            )
            self._derivatives: Derivatives = derivatives or self._eager(self._images, contexts)
        self.logits = self._derivatives.logits.numpy(force=True).copy()
        return self.logits

    def _store_context_gradients(self, targets: Tensor) -> Tensor:
        """Set each context's `grad` to the gradient of its run's loss on `targets`. Return the losses."""
        signs = 1 - 2 * targets
        margins = signs * self._derivatives.logits
        gradients = (signs * margins.sigmoid())[:, None] * self._derivatives.get_context_gradients()
        for context, gradient in zip(self._contexts, gradients, strict=True):
            context.grad = gradient
        return functional.softplus(margins)

    def _evaluate_loss(self, targets: Tensor, run: int) -> Tensor:
        """Recompute the gradients and return the loss of `run`, as the closure for `Optimizer.step`."""
        self._compute_logits(self._draw_seed())
        return self._store_context_gradients(targets)[run]
