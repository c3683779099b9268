"""A plain RNN on packed sequences of different lengths, with an explicit backward pass.

`nn.RNN` wastes time on padded input, and its backward pass on packed input is slower still.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor


def select_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively (four times as fast on a CPU), and else float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def compute_hidden_states(drive: Tensor, W_hh: Tensor, batch_sizes: list[int]) -> Tensor:
    """Return h_t = tanh(drive_t + W_hh h_{t-1}) for the packed `drive` (total steps, hidden).

    `batch_sizes` is the batch size of each time step, as in a `PackedSequence`.
    """
    return _Recurrence.apply(drive, W_hh, batch_sizes)


class _Recurrence(torch.autograd.Function):
    """The autograd function of `compute_hidden_states`."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, W_hh: Tensor, batch_sizes: list[int]) -> Tensor:
        """Compute the hidden states one time step at a time, in place in a copy of `drive`."""
        hidden = drive.clone()
        steps = hidden.split(batch_sizes)
        steps[0].tanh_()
        for previous, current in pairwise(steps):
            current.addmm_(previous[: len(current)], W_hh.T).tanh_()
        ctx.batch_sizes = batch_sizes
        ctx.save_for_backward(hidden, W_hh)
        return hidden

    @staticmethod
    def backward(ctx: Any, hidden_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """Backpropagate `hidden_gradient` through time, and return the gradients of `drive` and `W_hh`."""
        hidden, W_hh = ctx.saved_tensors
        drive_gradient = hidden_gradient.clone()
        steps = hidden.split(ctx.batch_sizes)
        gradients = drive_gradient.split(ctx.batch_sizes)
        for time in reversed(range(len(steps))):
            gradient = gradients[time].copy_(torch.ops.aten.tanh_backward(gradients[time], steps[time]))
            if time > 0:
                gradients[time - 1][: len(gradient)].addmm_(gradient, W_hh)
        previous_hidden = torch.cat([previous[: len(current)] for previous, current in pairwise(steps)])
        return drive_gradient, drive_gradient[ctx.batch_sizes[0] :].T @ previous_hidden, None
