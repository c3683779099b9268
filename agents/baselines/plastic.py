"""The trainable backbone in NumPy, for one image at a time, at three times the speed of autograd."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from agents.backbone.small_cnn import NORM_EPSILON, LayerShape, SmallCNN


def flatten_weights(backbone: SmallCNN) -> np.ndarray:
    """Return the filters, scales and shifts of `backbone` as one vector."""
    parts = []
    for _, kernel, scale, shift in backbone.layers:
        parts += [kernel.transpose(2, 3, 1, 0), scale, shift]
    return np.concatenate(parts, axis=None)


def compute_parameter_sizes(shapes: tuple[LayerShape, ...]) -> list[int]:
    """Return the sizes of the readout, its bias, and then each layer's filters, scale and shift."""
    layers = [
        (shape.kernel**2 * shape.channels_in * shape.channels, shape.units, shape.units) for shape in shapes
    ]
    return [shapes[-1].units, 1, *chain(*layers)]


class PlasticNetwork:
    """A CNN and readout that hold views of the flat vectors `weights` and `gradient`, of equal layout."""

    def __init__(self, shapes: tuple[LayerShape, ...], weights: np.ndarray, gradient: np.ndarray) -> None:
        boundaries = np.cumsum(compute_parameter_sizes(shapes))
        self._readout, self._bias, *layer_weights = np.split(weights, boundaries)
        self._readout_gradient, _, *layer_gradients = np.split(gradient, boundaries)
        self._layers = [
            PlasticLayer(shape, layer_weights[3 * i : 3 * i + 3], layer_gradients[3 * i : 3 * i + 3])
            for i, shape in enumerate(shapes)
        ]

    def compute_logit(self, pixels: np.ndarray) -> float:
        """Return the logit of the flattened `pixels`, and store its gradient."""
        x, saved, gradient = pixels, [], self._readout
        for layer in self._layers:
            x, layer_saved = layer.forward(x)
            saved.append(layer_saved)
        self._readout_gradient[:] = x
        for layer, layer_saved in zip(self._layers[:0:-1], saved[:0:-1], strict=True):
            gradient = layer.backward(gradient, layer_saved)
        self._layers[0].store_weight_gradient(gradient, saved[0])
        return (x * self._readout).sum() + self._bias[0]


class PlasticLayer:
    """ReLU(LayerNorm(convolution(x))) on a CPU, with views of its weights and of their gradient."""

    def __init__(self, shape: LayerShape, weights: list[np.ndarray], gradient: list[np.ndarray]) -> None:
        kernel, self._scale, self._shift = weights
        kernel_gradient, self._scale_gradient, self._shift_gradient = gradient
        self._kernel, self._kernel_gradient = (
            array.reshape(-1, shape.channels) for array in (kernel, kernel_gradient)
        )
        self._patch_indices = _compute_patch_indices(shape)
        self._padded = np.zeros((shape.side_in**2 + 1, shape.channels_in), np.float32)
        self._input_indices = (
            np.arange(self._padded.size).reshape(self._padded.shape)[self._patch_indices].ravel()
        )

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the output for the flattened input `x`, and the intermediate values for `backward`."""
        self._padded[:-1] = x.reshape(len(self._padded) - 1, -1)
        patches = self._padded.take(self._patch_indices, axis=0).reshape(len(self._patch_indices), -1)
        z = (patches @ self._kernel).ravel()
        z -= z.sum() / len(z)
        inverse_sd = (z @ z / len(z) + NORM_EPSILON) ** -0.5
        z *= inverse_sd
        output = np.maximum(z * self._scale + self._shift, 0)
        return output, (patches, z, inverse_sd, output)

    def store_weight_gradient(self, gradient: np.ndarray, saved: Any) -> np.ndarray:
        """Store the weight gradients, given `gradient` at the output. Return that at the LayerNorm input."""
        patches, z, inverse_sd, output = saved
        np.multiply(gradient, output > 0, out=self._shift_gradient)
        np.multiply(self._shift_gradient, z, out=self._scale_gradient)
        dz = self._shift_gradient * self._scale
        dz = ((dz - dz.sum() / len(z) - z * (dz @ z / len(z))) * inverse_sd).reshape(len(patches), -1)
        np.matmul(patches.T, dz, out=self._kernel_gradient)
        return dz

    def backward(self, gradient: np.ndarray, saved: Any) -> np.ndarray:
        """Store the weight gradients and return the input gradient, given `gradient` at the output."""
        patch_gradient = self.store_weight_gradient(gradient, saved) @ self._kernel.T
        input_gradient = np.bincount(self._input_indices, patch_gradient.ravel(), self._padded.size)
        return input_gradient[: -self._padded.shape[1]].astype(np.float32)


def _compute_patch_indices(shape: LayerShape) -> np.ndarray:
    """Return the input position for each (output position, kernel offset). Padding has index side_in^2."""
    count = shape.side_in**2
    grid = np.pad(np.arange(count).reshape(shape.side_in, -1), 1, constant_values=count)
    windows = sliding_window_view(grid, (shape.kernel, shape.kernel))[:: shape.stride, :: shape.stride]
    return windows.reshape(shape.side**2, -1)
