"""`StudyOptions` and `Claim`, the parameter and result types of every study's `run_study`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from numpy.typing import ArrayLike

from agents.winn.recipes import RecipeName
from evaluation.measures import Estimate, Scale, estimate

NON_NEGATIVE = Scale(low=0)
PROPORTION = Scale(0, 1)
UNBOUNDED = Scale()


@dataclass(frozen=True)
class StudyOptions:
    """The options of one study, with the command's defaults resolved."""

    output_directory: Path
    """The directory for runs, tables and `figures/`, shared by all studies."""
    seed_count: int = 10
    device: str = "auto"
    worker_count: int = 0
    """The number of worker processes; 0 means one for each core."""
    quick: bool = False
    """Run a reduced version that only checks the pipeline. Its verdicts are not meaningful."""
    recipe: RecipeName = "thorough"
    retrain: bool = False
    """Train the memory study's networks instead of loading the bundled weights."""

    @property
    def figure_directory(self) -> Path:
        return self.output_directory / "figures"


@dataclass(frozen=True)
class Claim:
    """A statement, and the closed range `[at_least, at_most]` in which a measure must lie for it to hold."""

    statement: str
    measure: str
    samples: ArrayLike
    """The measure's value for each seed."""
    at_least: float = -math.inf
    at_most: float = math.inf
    scale: Scale = NON_NEGATIVE
    """The bounds and resolution of the measure. The default suits ratios and counts."""
    published: bool = True
    """Whether a paper makes the statement. An unpublished claim "holds" instead of being "reproduced"."""

    @cached_property
    def estimate(self) -> Estimate:
        """The mean of `samples` with its 95% confidence interval."""
        return estimate(self.samples, self.scale)

    @property
    def criterion(self) -> str:
        """The finite bounds as text, such as "at least 0.67 and at most 1.5"."""
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{label} {bound:g}" for label, bound in bounds.items() if math.isfinite(bound))

    @property
    def verdict(self) -> str:
        """Whether the confidence interval lies inside the range, outside it, or across one of its bounds."""
        _, low, high = self.estimate
        if self.at_least <= low and high <= self.at_most:
            return "reproduced" if self.published else "holds"
        if high < self.at_least or self.at_most < low:
            return "not reproduced" if self.published else "does not hold"
        return "inconclusive"


def create_proportion_scale(item_count: int) -> Scale:
    """Return the scale of a proportion of `item_count` items per seed, whose step is `1 / item_count`."""
    return Scale(0, 1, 1 / item_count)


def mark_unpublished(claims: Iterable[Claim]) -> list[Claim]:
    """Return copies of `claims` with `published=False`."""
    return [replace(claim, published=False) for claim in claims]
