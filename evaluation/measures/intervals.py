"""Confidence intervals over seeds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

_TIE_CORRECTION_STEPS = 2
"""Counts often tie by chance, so the variance includes one extra deviation of this many `Scale.step`s."""
_MIN_SKEWNESS = 2
"""A small sample often misses a measure's long tail, so the side farther from a `Scale` bound is
assumed to be at least as skewed as an exponential distribution."""


class Scale(NamedTuple):
    """The bounds and resolution of a measure's values."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0
    """The smallest possible difference between two seeds' values, for a measure based on counts."""


class Estimate(NamedTuple):
    """A mean over seeds, with the bounds of its confidence interval."""

    mean: float
    low: float
    high: float

    def within(self, low: float, high: float) -> "Estimate":
        """Return a copy whose interval is clipped to the range from `low` to `high`."""
        return Estimate(self.mean, float(np.maximum(self.low, low)), float(np.minimum(self.high, high)))

    def __str__(self) -> str:
        mean, low, high = (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}" for value in self)
        return mean if np.isnan(self.low) else f"{mean} [{low}, {high}]"


def estimate(samples: ArrayLike, scale: Scale = Scale(), level: float = 0.95) -> Estimate:  # noqa: B008
    """Return the mean of `samples`, one for each seed, with its confidence interval at `level`.

    The interval is Student's t interval, extended on the side of a long tail by Johnson's (1978) skewness
    term and clipped to `scale`. NaN samples are ignored. With fewer than two samples, its bounds are NaN.
    """
    values = np.asarray(samples, dtype=float)
    values = values[~np.isnan(values)]
    count = len(values)
    mean = float(values.mean()) if count else math.nan
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean, math.nan, math.nan)

    deviations = values - mean
    squared_sum = float(deviations @ deviations)
    corrected_sum = squared_sum + (_TIE_CORRECTION_STEPS * scale.step) ** 2
    quantile = (1 + level) / 2
    half_width = stdtrit(count - 1, quantile) * math.sqrt(corrected_sum / (count - 1) / count)

    skewness = 0
    if count > 2 and squared_sum > 1e-200:
        skewness = count * math.sqrt(count - 1) / (count - 2) * np.sum(deviations**3) / squared_sum**1.5
    distance_to_low, distance_to_high = mean - scale.low, scale.high - mean
    left_skewness = max(-skewness, _MIN_SKEWNESS if distance_to_high < distance_to_low else 0)
    right_skewness = max(skewness, _MIN_SKEWNESS if distance_to_low < distance_to_high else 0)
    z = ndtri(quantile)
    skewness_factor = (2 * z**2 + 1) / (6 * z * math.sqrt(count))
    low = mean - half_width * (1 + skewness_factor * left_skewness)
    high = mean + half_width * (1 + skewness_factor * right_skewness)
    return Estimate(mean, low, high).within(scale.low, scale.high)
