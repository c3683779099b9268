"""Switch detection: none, the environment's cue, or a detector that monitors the loss.

A detector is built with no arguments. It is called with each image's loss, taken before any update, and
returns whether the rule has just switched.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.winn.recipes import DetectorSettings
from agents.winn.settings import PaperSettings
from wcst_env.common import plugins
from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

NONE, CUE, LOSS = "none", "cue", "loss"


class LossDetector:
    """The paper's detector, which reports a switch when the z-score of the loss exceeds `threshold`.

    z[n]  = (loss[n] - mu[n-1]) / (sqrt(d[n-1]) + epsilon)
    mu[n] = (1 - rho) mu[n-1] + rho loss[n]
    d[n]  = (1 - rho) d[n-1] + rho |loss[n] - mu[n-1]|
    """

    def __init__(self, settings: DetectorSettings) -> None:
        self._settings = settings
        # mu, d, and the remaining images of a pause. A high initial mean and deviation prevent false
        # detections on the first images.
        self._statistics = np.array([math.log(2), 1, 0])

    def __call__(self, loss: float) -> bool:
        """Return whether `loss` indicates a switch, and update the moving averages with it."""
        settings = self._settings
        mean, deviation, remaining_pause = self._statistics.tolist()
        residual = loss - mean
        z_score = residual / (math.sqrt(deviation) + settings.epsilon)
        detected = z_score > settings.threshold and remaining_pause <= 0
        mean += settings.rho * residual
        deviation += settings.rho * (abs(residual) - deviation)
        self._statistics[:] = mean, deviation, settings.pause if detected else remaining_pause - 1
        return detected

    def state(self) -> dict[str, np.ndarray]:
        """Return the array of the mean, the deviation and the remaining pause, not copied."""
        return {"averages": self._statistics}


def resolve_detector(setting: Any) -> Any:
    """Return `setting` as "none", "cue" or "loss", or unchanged if it is the user's code."""
    return setting if plugins.is_code(setting) else match_choice(setting, (NONE, CUE, LOSS), "detector")


def make_detector(setting: Any, settings: PaperSettings) -> Callable[[float], bool] | None:
    """Return a new detector for the resolved `setting`, or None if the run does not monitor its loss."""
    if not plugins.is_code(setting):
        return LossDetector(settings.fitted.detection) if setting == LOSS else None
    detector_class = plugins.load_code(setting)
    if plugins.accepts_arguments(detector_class, 0):
        instance = detector_class()
        if plugins.accepts_arguments(instance, 1):
            return instance
    raise InputError(
        f"The detector {setting!r} must be a class that needs no arguments and has __call__(loss)."
    )
