"""The small CNN as torch modules."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.backbone.small_cnn import NORM_EPSILON, LayerShape, SmallCNN


class ConvStage(nn.Module):
    """ReLU(LayerNorm(convolution(x))), with the norm taken over all of the layer's units."""

    def __init__(self, shape: LayerShape, *weights: Any) -> None:
        super().__init__()
        self.shape = shape
        self.kernel, self.scale, self.shift = (nn.Parameter(torch.tensor(array)) for array in weights)

    def forward(self, x: Tensor) -> Tensor:
        return apply_stage(self.shape, x, self.kernel, self.scale, self.shift)


def apply_stage(shape: LayerShape, x: Tensor, kernel: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Return ReLU(LayerNorm(convolution(`x`))) for `x` of shape (n, channels, rows, columns)."""
    z = functional.conv2d(x, kernel, None, shape.stride, padding=1).permute(0, 2, 3, 1)
    normed = functional.layer_norm(z.flatten(1), [shape.units], scale, shift, NORM_EPSILON)
    return normed.relu().view(z.shape).permute(0, 3, 1, 2)


def build_stages(backbone: SmallCNN) -> list[nn.Module]:
    """Return a `ConvStage` for each layer of `backbone`, with a copy of its weights."""
    return [ConvStage(*layer) for layer in backbone.layers]
