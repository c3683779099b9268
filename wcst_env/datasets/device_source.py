"""Observations in the arrays of another library, such as tensors on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wcst_env.datasets.protocols import ImageSource
from wcst_env.factors import IMAGE_SHAPE
from wcst_env.rendering.renderer import Renderer, sum_layers


class DeviceImageSource:
    """An image source that renders the built-in scenes on a device, and copies any other images there.

    `asarray` converts a NumPy array to an array on that device.
    """

    batch_size = 2048

    def __init__(self, source: ImageSource, asarray: Callable[[np.ndarray], Any]) -> None:
        self._source = source
        self._asarray = asarray
        self.fingerprint = source.fingerprint
        if isinstance(source, Renderer):
            self._tables = asarray(source.bands), asarray(source.layers)
            self._blank_image = asarray(np.zeros((1, *IMAGE_SHAPE), np.uint8))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceImageSource, (self._source, self._asarray)

    def __call__(self, factors: np.ndarray) -> Any:
        if not isinstance(self._source, Renderer):
            return self._asarray(self._source(factors))
        scenes = self._asarray(factors)
        images = self._blank_image[0 * scenes[:, 0]]  # indexing allocates on the device, in any array library
        return sum_layers(*self._tables, scenes, images, len(scenes))
