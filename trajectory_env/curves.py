"""The geometry of closed curves, each an array with one position for each step of a period."""

import numpy as np
from numpy.typing import ArrayLike

RADIUS = 0.5
"""A curve's maximum distance from the origin. It is half the action limit, so clipping helps no agent."""


def make_polygon(sides: int) -> np.ndarray:
    """Return the (sides, 2) corners of a regular polygon of radius 1, the first on the x axis."""
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def make_lissajous(frequencies: tuple[int, ...], period: int) -> np.ndarray:
    """Return the (period, 2) positions (cos a t, sin b t), where `frequencies` is (a, b)."""
    t = 2 * np.pi * np.arange(period) / period
    return np.stack([np.cos(frequencies[0] * t), np.sin(frequencies[1] * t)], axis=-1)


def normalise_corners(corners: np.ndarray) -> np.ndarray:
    """Return `corners` centred on the origin and scaled to `RADIUS`."""
    centred = corners - corners.mean(axis=0)
    return centred * RADIUS / np.hypot(*centred.T).max()


def rotate_positions(positions: np.ndarray, degrees: ArrayLike) -> np.ndarray:
    """Rotate (..., 2) `positions` anticlockwise about the origin by `degrees`, which broadcasts to (...)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y = positions[..., 0], positions[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def compute_variance(curve: np.ndarray) -> float:
    """Return the mean squared distance of `curve` from its centre: the error of a constant prediction."""
    return float(curve.var(axis=0).sum())


def find_symmetry_angle(curve: np.ndarray) -> float:
    """Return the smallest rotation, in degrees, that only shifts `curve` in time, or 360 if there is none."""
    period = len(curve)
    for order in range(period, 1, -1):
        if period % order:
            continue
        rotated = rotate_positions(curve, 360 / order)
        if any(np.allclose(rotated, np.roll(curve, sign * period // order, axis=0)) for sign in (-1, 1)):
            return 360 / order
    return 360.0
