"""The paper's network on the CPU's kernels, as a function that autograd can differentiate."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.kernels.numba_network import NumbaNetwork
from agents.winn.network import WiNNModule

_CHUNK_SIZE = 4
"""The number of images whose activity stays in the CPU's cache between the forward and backward passes."""


def compute_logits(network: NumbaNetwork, model: WiNNModule, images: Tensor, contexts: Tensor) -> Tensor:
    """Return `model(images, contexts)`, computed by the Numba kernels of `network`."""
    return _KernelLogits.apply(network, images, (contexts @ model.attention).add_(1), model.readout)


class _KernelLogits(torch.autograd.Function):
    """Maps the modulation and the readout to logits. `forward` already computes the derivatives."""

    @staticmethod
    def forward(
        ctx: Any, network: NumbaNetwork, images: Tensor, modulation: Tensor, readout: Tensor
    ) -> Tensor:
        gains = modulation.detach().numpy()
        weights = readout.detach().numpy()[None]
        readout_input = np.empty((len(images), len(readout)), np.float32)
        sensitivity = np.empty_like(gains)
        pixels = images.numpy()
        logits = np.empty(len(images), np.float32)
        for start in range(0, len(images), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            forward = network.forward(network.compute_first_layer(pixels[chunk]), gains[chunk], weights)
            network.backward(forward, gains[chunk], weights, sensitivity[chunk])
            readout_input[chunk], logits[chunk] = forward.readout_input, forward.logits
        ctx.readout_input = torch.from_numpy(readout_input)
        ctx.sensitivity = torch.from_numpy(sensitivity)
        return torch.from_numpy(logits)

    @staticmethod
    def backward(ctx: Any, logit_gradients: Tensor) -> tuple[None, None, Tensor, Tensor]:
        return None, None, ctx.sensitivity.mul_(logit_gradients[:, None]), logit_gradients @ ctx.readout_input
