"""The six factors of 3D Shapes (Burgess and Kim, 2018), in the data set's order."""

import numpy as np
from numpy.typing import ArrayLike

from wcst_env.common.errors import InputError

FACTORS = ("floor", "wall", "object", "scale", "shape", "orientation")
COLOURS = ("red", "orange", "lime", "green", "mint", "cyan", "blue", "indigo", "purple", "pink")
SHAPES = ("cube", "cylinder", "sphere", "capsule")

HUES = np.arange(10) / 10
SCALES = np.linspace(0.75, 1.25, 8)
ORIENTATIONS = np.linspace(-30, 30, 15)
VALUES = (HUES, HUES, HUES, SCALES, np.arange(len(SHAPES)), ORIENTATIONS)

SIZES = tuple(len(values) for values in VALUES)
SCENE_COUNT = int(np.prod(SIZES))
IMAGE_SHAPE = (64, 64, 3)


def validate_factors(factors: ArrayLike) -> np.ndarray:
    """Return `factors` as an (n, 6) array of indices, or raise `InputError` if one is out of range."""
    array = np.asarray(factors)
    if array.ndim != 2 or array.shape[1] != len(SIZES) or array.dtype.kind not in "iu":
        raise InputError(
            f"Factors must be an (n, 6) array of integer indices of {', '.join(FACTORS)}; "
            f"these have shape {array.shape} and dtype {array.dtype}."
        )
    if ((array < 0) | (array >= SIZES)).any():
        raise InputError(f"Factor indices must be at least 0 and below {SIZES}.")
    return array.astype(np.intp)


def get_scene_indices(factors: np.ndarray) -> np.ndarray:
    """Return the data set's row index of each scene in the (n, 6) `factors`."""
    return np.ravel_multi_index(tuple(factors.T), SIZES)
