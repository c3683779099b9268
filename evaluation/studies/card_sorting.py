"""Functions that the card-sorting studies share, to run agents and to aggregate `Results.summary`."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from evaluation import experiment
from evaluation.figures import style
from evaluation.measures import Scale, wcst
from evaluation.results import Results
from evaluation.studies.claims import StudyOptions, create_proportion_scale
from evaluation.tasks.wcst import PAPER_AGENTS

WINN, RESET, RNN_FW, DETECT = PAPER_AGENTS
PRETRAINING_MODES = ("pretrained", "untrained")
STEADY_STATE_SEQUENCES = range(3, 11)
"""Sequences 3 to 10, which follow the initial learning and precede the shuffled sequence 11."""
_BLOCKS_PER_SEQUENCE = 12
_QUICK_BLOCK_LENGTH = wcst.CRITERION_WINDOW
"""The shortest block for which `images_to_criterion` is defined."""


def run_agents(
    options: StudyOptions,
    agents: Iterable[Any],
    env: Mapping[str, Any] | None = None,
    own_weights: bool = True,
    **config_options: Any,
) -> Results:
    """Run `agents` under the `paper` preset, and raise RuntimeError if a run fails.

    Args:
        options: The study's options.
        agents: The agents, in any form that `experiment.run` accepts.
        env: Overrides of the preset's environment options.
        own_weights: Pretrain a separate WiNN for each seed. Quick and untrained runs never do.
        **config_options: Further options of `experiment.run`.
    """
    env = dict(env or {})
    if options.quick:
        env |= {"block_length": _QUICK_BLOCK_LENGTH, "block_length_jitter": 0}
    is_pretrained = config_options.get("pretraining") != "untrained"
    return experiment.run(
        preset="paper",
        agents=list(agents),
        env=env,
        recipe=options.recipe,
        seeds=options.seed_count,
        device=options.device,
        jobs=options.worker_count,
        out=options.output_directory,
        own_weights=own_weights and is_pretrained and not options.quick,
        **config_options,
    ).whole()


def save_summaries(results: Iterable[Results], options: StudyOptions, name: str) -> None:
    """Write the concatenated summaries of `results` to `NAME.csv` in the output directory."""
    summary = pd.concat(result.summary for result in results)
    summary.to_csv(options.output_directory / f"{name}.csv", index=False)


def save_annotated_figure(figure: Figure, results: Results, options: StudyOptions, name: str) -> None:
    """Save `figure` as `name` in the figure directory, with a footnote that gives the recipe of `results`."""
    style.save_figure(style.add_footnote(figure, results.note), options.figure_directory, name)


def aggregate_by_seed(
    summary: pd.DataFrame, measure: str, sequences: Iterable[int], aggregation: str = "mean"
) -> pd.DataFrame:
    """Return a (seed, agent) table of the column `measure`, reduced over `sequences` by `aggregation`."""
    rows = summary[summary["sequence"].isin(list(sequences))]
    return rows.groupby(["seed", "agent"])[measure].agg(aggregation).unstack()


def create_detection_scale(sequences: Sized) -> Scale:
    """Return the scale of precision and recall over `sequences`, each of which has 12 blocks."""
    return create_proportion_scale(_BLOCKS_PER_SEQUENCE * len(sequences))


def compute_detection_scores(summary: pd.DataFrame, agent: str, sequences: Iterable[int]) -> pd.DataFrame:
    """Return each seed's `precision` and `recall` of switch detection by `agent`, pooled over `sequences`.

    The precision of a seed with no detections is 0.
    """
    true_positives, detections, switches = (
        aggregate_by_seed(summary, column, sequences, "sum")[agent]
        for column in ("switches_detected", "detections", "switches")
    )
    return pd.DataFrame(
        {"precision": true_positives / detections.clip(lower=1), "recall": true_positives / switches}
    )
