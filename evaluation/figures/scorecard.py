"""The scorecard as a heat map of agents by scenarios."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from evaluation.analysis.scorecard import Scorecard
from evaluation.figures import style
from evaluation.measures.wcst import get_chance_accuracy
from evaluation.results import Results

_MIN_ERROR_RATE = 0.002
"""The lower limit of the logarithmic colour scale of 1 - value, which is used outside a suite."""


def draw_scorecard(results: Results, scorecard: Scorecard) -> Figure:
    """Draw `scorecard` as a heat map with a row for each agent, a column per scenario and the mean."""
    rows = [*scorecard.agents, *scorecard.shortcuts]
    label_lines = [style.format_label(row.name, True).split("\n") for row in rows]
    width = 2.9 + 0.07 * max(len(lines[0]) for lines in label_lines) + 0.62 * len(scorecard.scenarios)
    height = 1.5 + (0.17 + 0.15 * max(map(len, label_lines))) * len(rows)
    figure, axes = style.create_panels(size=(max(width, 4), height))
    max_error_rate = 1 - min(get_chance_accuracy(run.metadata) for run in results.runs)
    _plot_cells(axes[0, 0], scorecard, LogNorm(_MIN_ERROR_RATE, max_error_rate, clip=True))
    _label_axes(axes[0, 0], scorecard, set(results.privileged))
    return figure


def _plot_cells(axes: Axes, scorecard: Scorecard, error_rate_norm: LogNorm) -> None:
    rows = [*scorecard.agents, *scorecard.shortcuts]
    mean_column = len(scorecard.scenarios)
    values = np.ma.masked_invalid([[*row.values.values(), row.overall.mean] for row in rows])
    shades = values if scorecard.suite else 1 - error_rate_norm(1 - values)
    axes.pcolormesh(shades, cmap="Blues", vmin=-0.1, vmax=1.1, edgecolors="white", linewidth=1.5)
    for (row, column), value in np.ndenumerate(values.filled(np.nan)):
        font = {
            "color": "white" if shades.filled(0)[row, column] > 0.6 else "black",
            "weight": "bold" if column == mean_column else "normal",
        }
        if np.isnan(value):
            text = "-"
        else:
            text = f"{100 * value:.1f}" if _is_percentage(scorecard) else f"{value:.2f}"
        axes.text(column + 0.5, row + 0.5, text, font, ha="center", va="center", size=9, in_layout=False)
    axes.axvline(mean_column, color="white", linewidth=6)
    axes.axhline(len(scorecard.agents), color="white", linewidth=6)


def _label_axes(axes: Axes, scorecard: Scorecard, privileged: set[str]) -> None:
    rows = [*scorecard.agents, *scorecard.shortcuts]
    row_centres = np.arange(len(rows)) + 0.5
    names = [style.format_label(row.name, row.name in privileged) for row in scorecard.agents]
    names += [f"({row.name})" for row in scorecard.shortcuts]
    axes.set_yticks(row_centres, [style.escape_text(name) for name in names])
    prior_axis = axes.secondary_yaxis("right")
    prior_axis.set_yticks(row_centres, [row.prior for row in rows], size=8, color="0.35")
    axes.annotate("Prior\nknowledge", (1, 1), (4, 3), axes.transAxes, "offset points", size=8, color="0.35")

    columns = [style.format_label(scorecard.get_short_name(name), False) for name in scorecard.scenarios]
    columns = [*map(style.escape_text, columns), "mean"]
    axes.xaxis.tick_top()
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=30, ha="left", rotation_mode="anchor")

    title = scorecard.measure.label
    if _is_percentage(scorecard):
        title += " (%)"
    if scorecard.suite:
        title += f" in the suite {scorecard.suite}"
    if privileged:
        title += "; * privileged"
    axes.set_xlabel(style.escape_text(title), size=9)
    axes.invert_yaxis()
    for axis in (axes, prior_axis):
        axis.tick_params(length=0)
        axis.spines[:].set_visible(False)


def _is_percentage(scorecard: Scorecard) -> bool:
    return scorecard.measure.digits.endswith("%")
