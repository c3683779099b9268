"""The paper's backbone as NumPy arrays, so that the kernels can run it without torch.

A layer's units are indexed by row, then column, then channel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from agents.storage import tensor_files
from agents.storage.tensor_files import SHIPPED_DIRECTORY, Arrays
from wcst_env.common.errors import InputError
from wcst_env.factors import IMAGE_SHAPE

NORM_EPSILON = 1e-5
PARAMETER_NAMES = ("kernel", "scale", "shift")
"""A layer's weights: its filters, and its LayerNorm's scale and shift."""
CHANNELS, KERNELS, STRIDES = (16, 32, 64), (6, 3, 3), (4, 2, 2)
"""The channel count, kernel size and stride of each layer of the shipped backbone."""


class LayerShape(NamedTuple):
    """A square convolution with a padding of 1."""

    side_in: int
    channels_in: int
    channels: int
    kernel: int
    stride: int

    @property
    def side(self) -> int:
        """The height and width of the output."""
        return (self.side_in + 2 - self.kernel) // self.stride + 1

    @property
    def units(self) -> int:
        """The unit count of the output."""
        return self.side**2 * self.channels


class LayerWeights(NamedTuple):
    """One layer: filters (channels, channels in, kernel, kernel), and LayerNorm parameters (units,)."""

    shape: LayerShape
    kernel: np.ndarray
    scale: np.ndarray
    shift: np.ndarray


def compute_layer_shapes(
    channels: Sequence[int], kernels: Sequence[int], strides: Sequence[int]
) -> tuple[LayerShape, ...]:
    """Return the shapes of a CNN on 64 x 64 images, given each layer's channels, kernel size and stride."""
    if not len(channels) == len(kernels) == len(strides):
        raise InputError(
            "channels, kernels and strides must each have one entry for each layer, but their lengths are "
            f"{len(channels)}, {len(kernels)} and {len(strides)}."
        )
    side, _, channels_in = IMAGE_SHAPE
    shapes = []
    for index, layer in enumerate(zip(channels, kernels, strides, strict=True)):
        shape = LayerShape(side, channels_in, *layer)
        if shape.side < 1:
            raise InputError(
                f"Layer {index}'s kernel is larger than its input ({shape.kernel} > {side} plus padding). "
                "Use smaller kernels or strides."
            )
        shapes.append(shape)
        side, channels_in = shape.side, shape.channels
    return tuple(shapes)


@dataclass(frozen=True)
class SmallCNN:
    """Layers of ReLU(LayerNorm(convolution))."""

    shapes: tuple[LayerShape, ...]
    arrays: Arrays
    """`kernel0`, `scale0`, `shift0`, `kernel1` and so on."""

    @classmethod
    def load(cls, path: str = "") -> "SmallCNN":
        """Read the file `path` from `wcst pretrain backbone`, or the shipped backbone if `path` is empty."""
        arrays, metadata = tensor_files.read_file(
            path or SHIPPED_DIRECTORY / "backbone.safetensors", "backbone"
        )
        channels, _, kernels, _ = zip(
            *(arrays[f"kernel{i}"].shape for i in range(len(metadata["strides"]))), strict=True
        )
        return cls(compute_layer_shapes(channels, kernels, metadata["strides"]), arrays)

    @classmethod
    def make_random(cls, shapes: Sequence[LayerShape], rng: np.random.Generator) -> "SmallCNN":
        """Return an untrained CNN of `shapes`, with filters drawn uniformly from `rng`."""
        arrays: Arrays = {}
        for i, shape in enumerate(shapes):
            kernel = rng.uniform(-1, 1, (shape.channels, shape.channels_in, shape.kernel, shape.kernel))
            values = (kernel / kernel[0].size ** 0.5, np.ones(shape.units), np.zeros(shape.units))
            arrays |= {
                f"{name}{i}": array.astype(np.float32)
                for name, array in zip(PARAMETER_NAMES, values, strict=True)
            }
        return cls(tuple(shapes), arrays)

    @property
    def layers(self) -> list[LayerWeights]:
        """The shape and the weights of each layer."""
        return [
            LayerWeights(shape, *(self.arrays[f"{name}{index}"] for name in PARAMETER_NAMES))
            for index, shape in enumerate(self.shapes)
        ]

    @property
    def checksum(self) -> str:
        """The checksum of the weights, which stored files record."""
        return tensor_files.compute_checksum(self.arrays)

    @property
    def unit_slices(self) -> list[slice]:
        """The slice of each layer in the concatenation of all layers' units."""
        boundaries = accumulate((shape.units for shape in self.shapes), initial=0)
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    @property
    def units(self) -> int:
        """The total unit count of all layers."""
        return sum(shape.units for shape in self.shapes)

    @property
    def features(self) -> int:
        """The unit count of the last layer."""
        return self.shapes[-1].units
