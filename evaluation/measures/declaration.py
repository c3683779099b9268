"""The `Measure` class and the `measure` decorator that declares one."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pandas as pd

from evaluation.measures.intervals import Estimate, Scale
from wcst_env.common import plugins
from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

Columns = dict[str, np.ndarray]
"""A table with one row for each trial, as arrays by column name."""
Trials = Any
"""A measure's argument: a DataFrame for a user's measure, and the faster `Columns` for a built-in one."""


@dataclass(frozen=True)
class Measure:
    """A function of the trials of one summary row, and how its values are aggregated and formatted."""

    function: Callable[[Trials], Any]
    name: str
    """The name of the measure's column in `Results.summary`."""
    label: str
    meaning: str
    """The definition that the report shows: the docstring of `function`."""
    better: Literal["lower", "higher"] | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    digits: str = ".3g"
    table: str | None = ""
    """The title of its table in the report: empty for the ranking, and None if it is only in the summary."""
    counted_over: str = ""
    """For a ratio of counts, the summary column that holds the denominator, or "runs"."""
    weighted: bool = False
    """Whether a seed's rows are weighted by the column `counted_over`."""
    total: str = ""
    """If set, a seed's score is the sum of this column divided by the sum of `counted_over`."""
    median: bool = False
    """Whether a seed's score is the median of its rows, in which a failed run counts as infinity."""
    score_name: str = ""
    """The name of a seed's score, if it differs from `name`."""
    if_failed: Any = math.nan
    """The value in the summary for a failed or truncated run."""

    def __call__(self, trials: Trials) -> Any:
        return self.function(trials)

    @property
    def score(self) -> str:
        """The name of the measure's column in `Results.scores`."""
        return self.score_name or self.name

    @property
    def signed(self) -> "Measure":
        """A copy that formats values with an explicit sign, for differences."""
        return replace(self, digits=f"+{self.digits}")

    def aggregate_by_seed(self, rows: pd.DataFrame, keys: list[str]) -> pd.Series:
        """Aggregate summary `rows` into one score for each combination of the columns `keys`."""
        values = rows[self.name].astype(float)
        groups = [rows[key] for key in keys]
        if self.median:
            return values.fillna(math.inf).groupby(groups, sort=False).median()
        if self.total:
            sums = rows[[self.total, self.counted_over]].groupby(groups, sort=False).sum(min_count=1)
            ratios = sums[self.total] / sums[self.counted_over]
            return ratios.where(sums[self.counted_over] > 0).clip(*self.bounds)
        if not self.weighted:
            return values.groupby(groups, sort=False).mean()
        weights = rows[self.counted_over].where(values.notna())
        totals = (values * weights).groupby(groups, sort=False).sum(min_count=1)
        return totals / weights.groupby(groups, sort=False).sum()

    def compute_scale(self, rows: pd.DataFrame, score_count: int) -> Scale:
        """Return the bounds and resolution of `score_count` scores aggregated from the summary `rows`."""
        if self.counted_over:
            denominator = len(rows) if self.counted_over == "runs" else rows[self.counted_over].sum()
            return Scale(*self.bounds, score_count / max(denominator, score_count))
        gaps = np.diff(np.unique(rows[self.name].dropna().to_numpy(float)))
        step = gaps.min() * score_count / len(rows) if len(gaps) and not self.median else 0
        return Scale(*self.bounds, step if math.isfinite(step) else 0)

    def format_value(self, value: float) -> str:
        """Format `value` with `digits`, or return a dash for NaN."""
        return "\N{EN DASH}" if math.isnan(value) else format(value, self.digits)

    def format_interval(self, estimate: Estimate) -> str:
        """Return "[low, high]", or an empty string if `estimate` has no interval."""
        if math.isnan(estimate.low):
            return ""
        return f"[{self.format_value(estimate.low)}, {self.format_value(estimate.high)}]"


def measure(
    label: str = "",
    better: Literal["lower", "higher"] | None = None,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    digits: str = ".3g",
    **fields: Any,
) -> Callable[[Callable[[Trials], Any]], Measure]:
    """Return a decorator that declares a measure. An undecorated function is a measure with these defaults.

    The function receives the rows of `results.trials()` of one sequence of a run, or of one whole trajectory,
    and returns a number. Its name is its column in the summary, and its docstring defines it in the report.

    Args:
        label: The title in tables and figures. By default it is derived from the function's name.
        better: Whether "lower" or "higher" values are better. Required to rank by this measure.
        bounds: The minimum and maximum value. Intervals are clipped to these.
        digits: The format specification of the values, such as ".1%".
        **fields: Further fields of `Measure`, such as `table`, which the built-in measures use.
    """
    if not isinstance(label, str):
        raise InputError(f"label must be a string, not {label!r}. Write @measure(), with the parentheses.")
    direction: Any = better and match_choice(better, ("lower", "higher"), "value of better")

    def declare_measure(function: Callable[[Trials], Any]) -> Measure:
        name = function.__name__
        title = label or name.replace("_", " ").capitalize()
        meaning = " ".join((inspect.getdoc(function) or "").split())
        return Measure(function, name, title, meaning, direction, bounds, digits, **fields)

    return declare_measure


def load_user_measure(reference: Any) -> Measure:
    """Return the measure for `reference`: `FILE.py:FUNCTION`, `MODULE:FUNCTION` or the function itself."""
    function: Any = plugins.load_code(reference) if plugins.is_code(reference) else None
    if isinstance(function, Measure):
        return function
    if not hasattr(function, "__name__") or not plugins.accepts_arguments(function, 1):
        raise InputError(f"A measure is a function of the trials, or FILE.py:FUNCTION, not {reference!r}.")
    return measure()(function)


def list_measures(module: ModuleType) -> tuple[Measure, ...]:
    """Return the measures that `module` declares or imports, in source order."""
    return tuple(value for value in vars(module).values() if isinstance(value, Measure))
