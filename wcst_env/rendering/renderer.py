"""Render any of the 480,000 scenes by summing the precomputed layers of `tables`."""

import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wcst_env.common.files import get_cache_directory, replace_atomically
from wcst_env.common.hashing import hash_source
from wcst_env.factors import IMAGE_SHAPE, validate_factors
from wcst_env.rendering.tables import FRACTION_BITS, IMAGE_SIZE, build_tables

VERSION = "rendered-1"
"""The fingerprint that stored weights record. Change it if the scene changes by more than rounding."""
CHUNK_SIZE = 8
"""The number of images that NumPy sums together: few enough for their layers to stay in the CPU cache."""

_MAX_IMAGES_WITHOUT_KERNEL = 20_000
"""The number of images to render with NumPy before importing Numba, which takes half a second."""
_BYTE_RANGE = (np.int16(0), np.int16(255))  # NumPy clips far faster with bounds of the array's dtype


@dataclass
class Renderer:
    """The image source of the built-in scenes. `get_renderer` returns the shared instance."""

    bands: np.ndarray
    """(distinct bands, pixels) int16, in fixed point."""
    layers: np.ndarray
    """(scale, shape, orientation, surface, hue, channel, band): the rows of `bands` that make each layer."""
    batch_size: int = 64
    fingerprint: str = VERSION
    rendered_count: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return get_renderer, ()  # a copy of an environment shares the 32 MB of tables

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        self.rendered_count += len(factors)
        images = np.empty((len(factors), *IMAGE_SHAPE), np.uint8)
        if self.rendered_count <= _MAX_IMAGES_WITHOUT_KERNEL and "numba" not in sys.modules:
            return sum_layers(self.bands, self.layers, factors, images, CHUNK_SIZE)
        from wcst_env.rendering import render_kernel

        render_kernel.sum_layers(self.bands, self.layers, np.ascontiguousarray(factors, np.int64), images)
        return images


def render(factors: ArrayLike) -> np.ndarray:
    """Return the (n, 64, 64, 3) uint8 images of `factors`, an (n, 6) array of factor indices.

    The columns are floor, wall, object, scale, shape and orientation.
    """
    return get_renderer()(validate_factors(factors))


def sum_layers(bands: Any, layers: Any, factors: Any, images: Any, chunk_size: int) -> Any:
    """Render `factors` into `images` in chunks of `chunk_size`, and return `images`. Tensors work too."""
    *hues, scale, shape, orientation = factors.T
    rows = [layers[:, :, :, surface][scale, shape, orientation, hue] for surface, hue in enumerate(hues)]
    for start in range(0, len(factors), chunk_size):
        floor, wall, solid = (surface_rows[start : start + chunk_size] for surface_rows in rows)
        total = bands[floor]
        total += bands[wall]
        total += bands[solid]
        total >>= FRACTION_BITS
        planes = total.clip(*_BYTE_RANGE).reshape(-1, 3, IMAGE_SIZE, IMAGE_SIZE)
        for channel in range(3):
            images[start : start + chunk_size, :, :, channel] = planes[:, channel]
    return images


@cache
def get_renderer() -> Renderer:
    """Return the shared renderer. Its tables are loaded from the cache, or built and stored there."""
    source_hash = hash_source("wcst_env.factors", "wcst_env.rendering.scene", "wcst_env.rendering.tables")
    path = get_cache_directory() / f"{VERSION}-{source_hash}.npz"
    try:
        with path.open("rb") as file:
            arrays = np.load(file)
            return Renderer(arrays["bands"], arrays["layers"])
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # missing, or its checksum fails
        bands, layers = build_tables()
    with suppress(OSError), replace_atomically(path) as temporary_path, temporary_path.open("wb") as output:
        np.savez(output, bands=bands, layers=layers)
    return Renderer(bands, layers)
