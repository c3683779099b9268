"""The trainable backbone on a GPU, differentiated by autograd."""

from typing import NamedTuple

import torch
from torch import Tensor

from agents.backbone.small_cnn import LayerShape
from agents.backbone.stages import apply_stage
from agents.baselines.plastic import compute_parameter_sizes
from agents.torch_settings import use_exact_convolutions


class AutogradNetwork(NamedTuple):
    """The GPU counterpart of `plastic.PlasticNetwork`, with the same layout of `weights` and `gradient`."""

    shapes: tuple[LayerShape, ...]
    weights: Tensor
    gradient: Tensor

    def compute_logit(self, pixels: Tensor) -> float:
        """Return the logit of the flattened `pixels`, and store its gradient."""
        with use_exact_convolutions():
            weights = self.weights.detach().requires_grad_()
            side = self.shapes[0].side_in
            readout, bias, *layer_weights = weights.split(compute_parameter_sizes(self.shapes))
            x = pixels.view(1, side, side, -1).permute(0, 3, 1, 2)
            for i, shape in enumerate(self.shapes):
                kernel, scale, shift = layer_weights[3 * i : 3 * i + 3]
                kernel = kernel.view(shape.kernel, shape.kernel, -1, shape.channels).permute(3, 2, 0, 1)
                x = apply_stage(shape, x, kernel, scale, shift)
            logit = x.permute(0, 2, 3, 1).flatten() @ readout + bias[0]
            self.gradient[:] = torch.autograd.grad(logit, weights)[0]
        return logit.item()
