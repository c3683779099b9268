"""The two named recipes, which set the pretraining and detection parameters that the paper omits.

A saved agent names its recipe, so a change to a memory or a detector here needs a migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

RecipeName = Literal["thorough", "paper"]


class DetectorSettings(NamedTuple):
    """The settings of the loss detector, which `PaperSettings` documents."""

    rho: float
    threshold: float
    epsilon: float
    pause: int


@dataclass(frozen=True)
class TunedParts:
    """The detector and memory settings, which depend on the scale of the contexts and losses."""

    detection: DetectorSettings
    memory: Mapping[str, Any]
    """The options of `wcst pretrain memory` that differ from its defaults."""


@dataclass(frozen=True)
class Recipe:
    """The pretraining of the slow weights, and the detector and memory that are tuned for it."""

    steps: int
    """The Adam step count of pretraining attention and readout."""
    noise: float
    """The standard deviation of the noise on each element of a context in that pretraining."""
    readout_range: float
    """An untrained readout is uniform in [-readout_range, readout_range]."""
    pretrained: TunedParts
    untrained: TunedParts


def _make_plain_memory_options(scale: float) -> dict[str, Any]:
    """Return options for training on noiseless contexts of `scale`, with a 220-unit RNN's parameter count."""
    return {"plain_scale": scale, "hidden_size": 137, "steps": 800, "input_gain": 0.8 / scale}


RECIPES: dict[str, Recipe] = {
    # The strongest known configuration, and so the fair baseline for other agents.
    "thorough": Recipe(
        steps=2500,
        noise=0.15,
        readout_range=0.3,
        pretrained=TunedParts(DetectorSettings(0.05, 2.4, 0.5, 20), {}),
        untrained=TunedParts(DetectorSettings(0.01, 18.7, 0.02, 20), {}),
    ),
    # Chosen because it behaves as the paper's WiNN does. It is a much weaker learner.
    "paper": Recipe(
        steps=350,
        noise=0.05,
        readout_range=0.5,
        pretrained=TunedParts(DetectorSettings(0.01, 12.7, 0.015, 20), _make_plain_memory_options(0.2)),
        untrained=TunedParts(DetectorSettings(0.01, 20.6, 0.03, 20), _make_plain_memory_options(1.0)),
    ),
}
