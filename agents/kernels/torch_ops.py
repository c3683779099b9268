"""The primitives for a GPU, in torch, where each step is a captured CUDA graph."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.backbone.small_cnn import SmallCNN
from agents.kernels.deferral import apply_deferred_steps
from agents.kernels.ops import BETA1, BETA2, AdamState
from agents.kernels.torch_network import TorchNetwork


class TorchOps:
    """The `Ops` for a GPU, on torch tensors. The protocol documents the methods."""

    defers = False

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._is_cuda = self._device.type == "cuda"
        self._uses_triton = self._is_cuda and supports_triton(device)

    def make_array(self, values: np.ndarray, dtype: Any = np.float32) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values, dtype), device=self._device)

    make_attention_array = make_deferred_array = make_array

    def view_tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def write_array(self, target: Tensor, values: np.ndarray | Tensor) -> None:
        source = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values)).to(target.dtype)
        target.copy_(source, non_blocking=True)

    def read_array(self, array: Tensor) -> np.ndarray:
        return array.to("cpu", copy=True).numpy()

    def make_network(self, backbone: SmallCNN) -> TorchNetwork:
        return TorchNetwork(backbone, self.make_array)

    def compute_modulation(self, contexts: Tensor, attention: Tensor, modulation: Tensor) -> None:
        modulation[:] = 1 + _project_contexts(contexts, attention)

    def multiply_attention(self, attention: Tensor, sensitivity: Tensor) -> Tensor:
        return (attention @ sensitivity[:, :, None])[:, :, 0]

    def step_adam_outer(self, state: AdamState, left: Tensor, right: Tensor, schedule: Tensor) -> Tensor:
        """Take one Adam step on `state` in place, and return `left` @ the new weights: (runs, columns)."""
        if self._uses_triton:
            from agents.kernels import triton_adam

            return triton_adam.step_adam_outer(state, left, right, schedule)
        gradient = left[:, :, None] * right[:, None, :]
        step_size, epsilon = schedule.T[..., None, None]
        # A mask and not a branch, since a captured graph cannot read `step_size` on the host.
        state.mean.lerp_(gradient, (step_size > 0) * (1 - BETA1))
        state.square.lerp_(gradient.square(), (step_size > 0) * (1 - BETA2))
        state.weights.sub_(step_size * state.mean / (state.square.sqrt() + epsilon))
        return _project_contexts(left, state.weights)

    def step_attention(
        self,
        state: AdamState,
        deferred: Tensor,
        contexts: Tensor,
        loss_gradients: Tensor,
        sensitivity: Tensor,
        schedule: Tensor,
        modulation: Tensor,
    ) -> None:
        modulation[:] = 1 + self.step_adam_outer(state, contexts, loss_gradients * sensitivity, schedule)

    def flush_deferred_steps(
        self, state: AdamState, deferred: Tensor, contexts: Tensor, epsilon: float
    ) -> None:
        for old, new in zip(state, apply_deferred_steps(state, deferred, contexts, epsilon), strict=True):
            old.copy_(new)
        deferred.zero_()

    def group_runs(self, run_count: int) -> list[slice]:
        return [slice(0, run_count)]

    def capture_step(self, step: Callable[[], None]) -> Callable[[], None]:
        if not self._is_cuda:
            return step
        graph = torch.cuda.CUDAGraph()
        step()  # libraries and kernels load on first use, which a capture cannot record
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()
            stream = _get_capture_stream(torch.cuda.current_device())
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                step()
        graph.replay()  # a capture computes nothing, and the next captured step may read these results
        return graph.replay


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return a stream for the GPU `device_index`. The default stream is bound to the first GPU captured."""
    return torch.cuda.Stream(device_index)


def _project_contexts(contexts: Tensor, attention: Tensor) -> Tensor:
    return (contexts[:, None] @ attention)[:, 0]


@cache
def supports_triton(device: str) -> bool:
    """Return whether the Triton kernel runs on `device`.

    Triton needs a C compiler and Python's headers, and torch for Windows does not include it.
    """
    try:
        from agents.kernels import triton_adam

        weights, mean, square = torch.zeros(3, 1, 1, 16, device=device)
        triton_adam.step_adam_outer(
            AdamState(weights, mean, square), mean[:, 0, :1], mean[:, 0], torch.ones(1, 2, device=device)
        )
    except Exception:  # each missing dependency raises a different type
        return False
    return True
