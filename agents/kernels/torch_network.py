"""The modulated small CNN and its gradient in torch, without autograd, for capture as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from agents.backbone.small_cnn import NORM_EPSILON, LayerShape, SmallCNN
from agents.kernels.ops import ForwardPass
from agents.torch_settings import use_exact_convolutions


class TorchNetwork:
    """The `KernelNetwork` for a GPU. The protocol documents the methods."""

    def __init__(self, backbone: SmallCNN, make_array: Callable[..., Tensor]) -> None:
        self._layers = [_FrozenLayer(shape, *map(make_array, weights)) for shape, *weights in backbone.layers]
        self._unit_slices = backbone.unit_slices

    def compute_first_layer(self, images: Tensor) -> Tensor:
        return self._layers[0].forward(images.flatten(1) * (1 / 127.5) - 1)[0]

    def forward(self, first: Tensor, modulation: Tensor, readout: Tensor) -> ForwardPass:
        x = first * modulation[:, self._unit_slices[0]]
        features, saved = [first.expand_as(x)], [None]
        for layer, units in zip(self._layers[1:], self._unit_slices[1:], strict=True):
            activity, layer_saved = layer.forward(x)
            x = activity * modulation[:, units]
            features.append(activity)
            saved.append(layer_saved)
        readout_input = functional.pad(x, (0, 1), value=1.0)
        return ForwardPass(torch.cat(features, 1), readout_input, (readout_input * readout).sum(1), saved)

    def backward(self, forward: ForwardPass, modulation: Tensor, readout: Tensor, out: Tensor) -> None:
        gradient = readout[:, :-1]
        for i, units in reversed([*enumerate(self._unit_slices)]):
            out[:, units] = gradient * forward.features[:, units]
            if i > 0:
                gradient = self._layers[i].backward(gradient * modulation[:, units], forward.saved[i])


class _FrozenLayer:
    """ReLU(LayerNorm(convolution(x))) with frozen weights, on (n, units) tensors."""

    def __init__(self, shape: LayerShape, kernel: Tensor, scale: Tensor, shift: Tensor) -> None:
        self._shape, self._scale, self._shift = shape, scale, shift
        self._kernel = kernel.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> tuple[Tensor, Any]:
        """Return the output for `x`, and the intermediate values for `backward`."""
        shape = self._shape
        with use_exact_convolutions():
            z = _flatten_units(
                functional.conv2d(
                    _unflatten_units(x, shape.side_in), self._kernel, None, shape.stride, padding=1
                )
            )
        normed, mean, inverse_sd = torch.native_layer_norm(
            z, [shape.units], self._scale, self._shift, NORM_EPSILON
        )
        output = normed.relu()
        return output, (output, z, mean, inverse_sd)

    def backward(self, gradient: Tensor, saved: Any) -> Tensor:
        """Return the gradient at the layer's input, given `gradient` at its output."""
        shape, (output, z, mean, inverse_sd) = self._shape, saved
        gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        dz, _, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, z, [shape.units], mean, inverse_sd, self._scale, self._shift, [True, False, False]
        )
        output_padding = (shape.side_in + 2 - shape.kernel) % shape.stride
        feature_maps = _unflatten_units(dz, shape.side)
        with use_exact_convolutions():
            return _flatten_units(
                functional.conv_transpose2d(feature_maps, self._kernel, None, shape.stride, 1, output_padding)
            )


def _unflatten_units(x: Tensor, side: int) -> Tensor:
    """Reshape `x` (n, units) to (n, channels, `side`, `side`)."""
    return x.unflatten(1, (side, side, -1)).permute(0, 3, 1, 2)


def _flatten_units(feature_maps: Tensor) -> Tensor:
    """Reshape `feature_maps` (n, channels, rows, columns) to (n, units)."""
    return feature_maps.permute(0, 2, 3, 1).flatten(1)
