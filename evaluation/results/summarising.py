"""Computing the built-in and user-defined measures of one run."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from evaluation.config import Scoring
from evaluation.measures.declaration import Measure, load_user_measure
from evaluation.measures.tasks import TASK_SCORING
from evaluation.results.stored_run import ANNOTATION_COLUMNS, StoredRun
from evaluation.storage import logs
from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

SCORE_INDEX = ["scenario", "agent", "seed"]
"""The index of `Results.scores`."""
_RESERVED_COLUMNS = (
    *SCORE_INDEX,
    *ANNOTATION_COLUMNS,
    "pretraining",
    "sequence",
    "orientation",
    "privileged",
)


def select_measures(task: str, scoring: Scoring) -> dict[str, Measure]:
    """Return the measures of `task` and of `scoring` by score name, with the ranking measure first."""
    task_scoring = TASK_SCORING[task]
    measures = {measure.score: measure for measure in task_scoring.measures}
    reserved_names = {*_RESERVED_COLUMNS, *(measure.name for measure in task_scoring.measures)}
    for measure in map(load_user_measure, scoring.measures):
        if measure.name in reserved_names or measure.name in measures:
            raise InputError(f"The summary already has a column {measure.name!r}. Rename your measure.")
        measures[measure.score] = measure
    rank_by = match_choice(
        scoring.rank_by or task_scoring.ranking_measure.score, measures, "measure to rank by"
    )
    if not measures[rank_by].better:
        raise InputError(
            f'rank_by={rank_by!r} has no direction. Declare one, as in @measure(better="lower").'
        )
    return {rank_by: measures[rank_by]} | measures


def summarise_run(
    run: StoredRun, user_measures: Sequence[Measure], optional_columns: Collection[str]
) -> list[dict[str, Any]]:
    """Return the summary rows of `run`, without the columns of its identity.

    A measure is NaN if it reads a column that is missing from `run`, such as a diagnostic. For
    `user_measures`, this applies only to `optional_columns`; any other error is raised.
    """
    task_scoring = TASK_SCORING[run.metadata.task]
    builtin_measures = task_scoring.measures
    defaults: dict[str, Any] = {"truncated": run.is_truncated}
    if run.is_truncated:
        defaults |= {measure.name: measure.if_failed for measure in (*builtin_measures, *user_measures)}
        builtin_measures, user_measures = task_scoring.progress_measures, ()
    columns = run.columns()
    # A user's measure may read any column, so the table includes the recorded vectors.
    table = run.trials([*columns, *logs.read_vector_names(run.path)]) if user_measures else pd.DataFrame()
    trial_count = len(columns["block"])
    starts = [0]
    if task_scoring.has_sequences:
        starts = np.flatnonzero(np.diff(columns["sequence"], prepend=-1)).tolist()

    rows = []
    for start, stop in pairwise([*starts, trial_count]):
        row = defaults.copy()
        if task_scoring.has_sequences:
            row["sequence"] = columns["sequence"][start]
        arrays = {name: values[start:stop] for name, values in columns.items()}
        for measure in builtin_measures:
            with suppress(KeyError):
                row[measure.name] = measure(arrays)
        for measure in user_measures:
            trials = table.iloc[start:stop].reset_index(drop=True)
            row[measure.name] = _evaluate_user_measure(measure, trials, optional_columns)
        rows.append(row)
    return rows


def _evaluate_user_measure(
    measure: Measure, trials: pd.DataFrame, optional_columns: Collection[str]
) -> float:
    try:
        value = measure(trials)
        return math.nan if value is None else float(value)
    except Exception as error:
        column = _get_missing_name(error)
        if column in optional_columns and column not in trials:
            return math.nan
        raise InputError(
            f"The measure {measure.name} must return a number, but raised {type(error).__name__}: {error}. "
            "The runs are stored. Correct the measure, and pass it to `wcst report --measures`."
        ) from error


def _get_missing_name(error: Exception) -> str | None:
    """Return the attribute or key whose lookup raised `error`, or None for other errors."""
    if isinstance(error, AttributeError):
        return error.name
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    return None
