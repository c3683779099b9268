"""The precomputed layers whose sums are the 480,000 images.

There are only 480 geometries, and a channel of a surface's colour takes only six levels. So each channel of
an image is the sum of three layers: floor, wall and object. The floor occupies the lower half of an image, so
its layer holds the sky in the upper half. Layers are stored as bands of rows, and each distinct band once.
Most bands are empty or shared by many geometries, so they stay in the CPU cache.
"""

import colorsys

import numpy as np

from wcst_env.factors import HUES, IMAGE_SHAPE, ORIENTATIONS, SCALES, SHAPES
from wcst_env.rendering import scene

FRACTION_BITS = 6
"""The bits after the binary point in the fixed-point values of a band."""
IMAGE_SIZE = IMAGE_SHAPE[0]

_LEVEL_COUNT = 6
_BAND_COUNT = 8
_BAND_SIZE = IMAGE_SIZE * IMAGE_SIZE // _BAND_COUNT
_UPPER_BANDS = slice(_BAND_COUNT // 2)
_HUE_COLOURS = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in HUES])
_HUE_LEVELS = np.rint(_HUE_COLOURS * (_LEVEL_COUNT - 1)).astype(int)


def build_tables() -> tuple[np.ndarray, np.ndarray]:
    """Ray-cast every geometry, and return the `bands` and `layers` of a `Renderer`."""
    row_by_band: dict[bytes, int] = {}
    layers = np.empty((len(SCALES), len(SHAPES), len(ORIENTATIONS), 3, len(HUES), 3, _BAND_COUNT), np.int32)
    filter_matrix = _build_lanczos_matrix()
    for orientation, degrees in enumerate(ORIENTATIONS):
        view = scene.View(degrees)
        for scale, shape in np.ndindex(len(SCALES), len(SHAPES)):
            shading = view.shade_solid(scene.Solid(shape, float(SCALES[scale])))
            pixels = _downsample_layers(shading, filter_matrix)
            bands = pixels.reshape(-1, _BAND_SIZE)
            flat_rows = [row_by_band.setdefault(band.tobytes(), len(row_by_band)) for band in bands]
            rows = np.reshape(flat_rows, (*pixels.shape[:2], _BAND_COUNT))
            layers[scale, shape, orientation] = rows[:3, _HUE_LEVELS]
            layers[scale, shape, orientation, scene.FLOOR, ..., _UPPER_BANDS] = rows[
                scene.SKY, :3, _UPPER_BANDS
            ]
    return np.frombuffer(bytearray().join(row_by_band), np.int16).reshape(-1, _BAND_SIZE), layers


def _downsample_layers(shading: scene.Shading, filter_matrix: np.ndarray) -> np.ndarray:
    """Return the layers of `shading` as (surface, level, 64, 64) int16. The sky's levels 0 to 2 are its RGB.

    In float32, the BLAS kernel's order of summation would decide how about 1 entry in 30,000 rounds. In
    float64, the entry that is nearest to a tie is 2e-8 away from it, far beyond any rounding error.
    """
    materials = np.linspace(0, 1, _LEVEL_COUNT)[:, None, None]
    samples = np.minimum(materials * shading.gain + shading.white, 1)
    layers = samples * (shading.surface == np.arange(4)[:, None, None])[:, None]
    layers[scene.SKY, :3] = scene.SKY_COLOUR[:, None, None] * (shading.surface == scene.SKY)
    pixels = 255 * np.tensordot(np.tensordot(layers, filter_matrix, (2, 1)), filter_matrix, (2, 1))
    pixels[scene.WALL] += 0.5  # makes the final shift round to nearest
    return np.rint(pixels * 2**FRACTION_BITS).astype(np.int16)


def _build_lanczos_matrix() -> np.ndarray:
    """Return the (64, 192) matrix that downsamples one axis with a Lanczos-3 filter."""
    sample_centres = (np.arange(scene.SAMPLES_PER_AXIS) + 0.5) * IMAGE_SIZE / scene.SAMPLES_PER_AXIS
    offsets = sample_centres - (np.arange(IMAGE_SIZE)[:, None] + 0.5)
    weights = np.sinc(offsets) * np.sinc(offsets / 3) * (np.abs(offsets) < 3)
    return weights / weights.sum(axis=1, keepdims=True)
