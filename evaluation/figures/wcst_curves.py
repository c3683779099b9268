"""Card-sorting curves. Each public plot function draws the agents of one scenario on the given axes."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from evaluation.figures import style
from evaluation.measures import Scale, wcst
from evaluation.results import Results, StoredRun
from wcst_env.common.validation import match_choice

IMAGES_BEFORE_SWITCH = 5
IMAGES_AFTER_SWITCH = 30
_MAX_LINEAR_RATIO = 10
"""The ratio of the largest value to the smallest above which an axis is logarithmic."""


def by_sequence(axes: Axes, results: Results, measure: str) -> None:
    """Plot the summary column `measure` against the sequence, with shuffled sequences shaded."""
    options = results.runs[0].metadata.options
    declaration = results.measures[match_choice(measure, results.measures, "measure")]
    rows = results.summary[results.has_score(results.summary)].dropna(subset=measure)
    scale = declaration.compute_scale(rows, max(len(rows), 1))
    style.plot_agents(axes, rows, "sequence", measure, scale, results.privileged)
    values = rows.groupby(["agent", "sequence"])[measure].mean().dropna().tolist()
    if measure == "images_to_criterion" and values:
        chance = wcst.compute_chance_images_to_criterion(
            _get_rule_lengths(results.drop_unscored_agents()),
            wcst.get_chance_accuracy(results.runs[0].metadata),
        )
        axes.axhline(chance, label="chance", **style.THRESHOLD_LINE)
        values.append(chance)
    if options["order"] != "shuffled":
        for index, sequence in enumerate(options["shuffled_sequences"]):
            label = None if index else "new order"
            axes.axvspan(sequence - 0.5, sequence + 0.5, color="0.92", zorder=0, label=label)
    if declaration.bounds == (0, 1):
        axes.set_ylim(-0.03, 1.03)
        if not values and measure.startswith("detection"):
            axes.text(0.5, 0.5, "no detections", color="0.4", ha="center", transform=axes.transAxes)
    elif declaration.bounds[0] >= 0 and declaration not in results.users_measures:
        _set_count_axis(axes, min(values, default=0), max(values, default=0))
    label = style.escape_text(declaration.label)
    axes.set(xlabel="Sequence", ylabel=label, xlim=(0.5, options["sequences"] + 0.5))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(13, integer=True, min_n_ticks=1))


def switch_accuracy(axes: Axes, results: Results) -> None:
    """Plot accuracy against the image's offset from a switch. Image 1 is the first under the new rule."""
    _plot_switch_curves(axes, results, "accuracy", (0, 1))
    axes.axhline(wcst.get_chance_accuracy(results.runs[0].metadata), label="chance", **style.THRESHOLD_LINE)
    axes.set(ylabel="Accuracy", ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def switch_response_time(axes: Axes, results: Results) -> None:
    """Plot response time against the image's offset from a switch, for runs that logged it."""
    _plot_switch_curves(axes, results, "response_time", (0, np.inf))
    axes.set(ylabel="Response time (s)", ylim=(0, None))


def average_around_switches(run: StoredRun, sequences: list[int]) -> pd.DataFrame:
    """Return the mean `accuracy` and `response_time` by `image` offset from the switches in `sequences`.

    Only trials under the two rules on either side of each switch are included.
    """
    log = run.log(["label", "action", "rule", "sequence", "response_time"])
    # Consecutive blocks with the same rule form one span.
    spans = np.cumsum(np.diff(log["rule"].to_numpy(), prepend=-1) != 0)
    switch_steps = np.flatnonzero(np.diff(spans)) + 1
    switch_steps = switch_steps[np.isin(log["sequence"].to_numpy()[switch_steps] + 1, sequences)]
    offsets = np.arange(-IMAGES_BEFORE_SWITCH, IMAGES_AFTER_SWITCH)
    steps = switch_steps[:, None] + offsets  # (switches, offsets)
    clipped_steps = steps.clip(0, len(log) - 1)
    expected_spans = spans[switch_steps, None] + np.where(offsets < 0, -1, 0)
    is_included = (steps == clipped_steps) & (spans[clipped_steps] == expected_spans)
    trials = log.iloc[steps[is_included]]
    values = pd.DataFrame(
        {
            "accuracy": trials["label"] == trials["action"],
            "response_time": trials.get("response_time", np.nan),
        }
    )
    images = np.broadcast_to(offsets + 1, steps.shape)[is_included]
    return values.groupby(images).mean().reset_index(names="image").assign(switches=len(switch_steps))


def _get_rule_lengths(results: Results) -> np.ndarray:
    """Return each rule's maximum length in trials in `results`, if at least `CRITERION_WINDOW`."""
    lengths = []
    for run in {run.metadata.seed: run for run in results.runs}.values():
        log, options = run.log(["rule", "block"]), run.metadata.options
        blocks = log["block"].groupby((log["rule"].diff() != 0).cumsum())
        by_criterion = options["block_end"] == "criterion"
        lengths.append(blocks.nunique() * options["block_length"] if by_criterion else blocks.size())
    all_lengths = np.concatenate(lengths)
    return all_lengths[all_lengths >= wcst.CRITERION_WINDOW]


def _plot_switch_curves(axes: Axes, results: Results, column: str, bounds: tuple[float, float]) -> None:
    table = results.collect(lambda run: average_around_switches(run, results.scored_sequences[run.scenario]))
    table = table[results.has_score(table)]
    scale = Scale(*bounds, 1 / table["switches"].mean() if column == "accuracy" else 0)
    table = table.dropna(subset=column)
    markevery = (IMAGES_BEFORE_SWITCH, 5)
    style.plot_agents(axes, table, "image", column, scale, results.privileged, markevery=markevery)
    axes.axvline(0.5, color="0.6", linewidth=0.8, zorder=0)
    low, high = axes.get_xlim()
    axes.set_xticks([tick for tick in (1, *range(5, IMAGES_AFTER_SWITCH + 1, 5)) if low <= tick <= high])
    unit = "Trial" if "card_count" in results.runs[0].metadata.options else "Image"
    axes.set_xlabel(f"{unit}, counted from the switch")


def _set_count_axis(axes: Axes, low: float, high: float) -> None:
    """Make the y axis logarithmic if `high` exceeds `_MAX_LINEAR_RATIO * max(low, 1)`, or else linear."""
    if high > _MAX_LINEAR_RATIO * max(low, 1):
        if low >= 1:
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.set_ylim(bottom=-0.1)
        bottom, top = axes.get_ylim()
        ticks = (0, *(mantissa * 10**exponent for exponent in range(12) for mantissa in (1, 2, 5)))
        axes.set_yticks([tick for tick in ticks if bottom <= tick <= top])
        axes.minorticks_off()
    else:
        axes.set_ylim(-0.03 * max(high, 1), max(1.04 * axes.get_ylim()[1], 1))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
