"""Plots of a measure against a swept setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluation.analysis.ranking import Ranking, build_rankings
from evaluation.figures import style
from evaluation.measures import Estimate
from evaluation.results import Results, StoredRun
from wcst_env.common import notation
from wcst_env.common.validation import match_choice

_DODGE_WIDTH = 0.3
"""The horizontal range, in tick spacings, over which the points of one value are spread."""


def by_setting(axes: Axes, results: Results, setting: str, measure: str = "") -> None:
    """Plot a measure against a swept setting, with its 95% interval over seeds.

    There is a line for each agent and each combination of the other swept settings.

    Args:
        axes: The axes to plot on.
        results: Runs from a comparison with `sweep`.
        setting: The swept setting for the x axis.
        measure: A column of `results.scores`. The default is the ranking measure.
    """
    measure = match_choice(measure or results.scores.columns[0], results.scores.columns, "measure")
    setting = match_choice(setting, _list_swept_settings(results), "swept setting")
    _plot_sweep(axes, results, build_rankings(results), setting, measure)


def draw_sweep_figures(results: Results, rankings: Sequence[Ranking]) -> dict[str, Figure]:
    """Return figures by file name that plot the ranking and user measures against each swept setting."""
    settings = _list_swept_settings(results)
    if not settings:
        return {}
    rank_by = next(iter(results.measures))
    measures = dict.fromkeys([rank_by, *(measure.score for measure in results.users_measures)])
    figures = {}
    for number, measure in enumerate(measures, 1):
        figure, axes = style.create_panels(len(settings), size=(8.0, 3.0))
        for panel, setting in zip(axes[:, 0], settings, strict=True):
            _plot_sweep(panel, results, rankings, setting, measure)
            if panel.lines:
                panel.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
        figures["sweep" if number == 1 else f"sweep--{number}"] = figure
    return figures


def _list_swept_settings(results: Results) -> list[str]:
    return list(dict.fromkeys(name for run in results.runs for name in run.swept))


def _plot_sweep(
    axes: Axes, results: Results, rankings: Sequence[Ranking], setting: str, measure: str
) -> None:
    values = list(dict.fromkeys(run.swept[setting] for run in results.runs if setting in run.swept))
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    lines = _collect_lines(results, rankings, setting, measure)
    for index, (label, estimates) in enumerate(sorted(lines.items())):
        ticks = [tick for tick, value in enumerate(values) if value in estimates]
        positions = np.array(ticks) + _DODGE_WIDTH * ((index + 0.5) / len(lines) - 0.5)
        means, lows, highs = np.transpose([estimates[values[tick]] for tick in ticks])
        colour = colormaps["tab10"](index % 10)
        marker = "osD^v"[index // 10 % 5]
        axes.plot(positions, means, color=colour, marker=marker, markersize=4, label=style.escape_text(label))
        axes.vlines(positions, lows, highs, color=colour, linewidth=1)
    axes.set_xticks(range(len(values)), [style.escape_text(str(value)) for value in values])
    axes.set(xlabel=style.escape_text(setting), ylabel=style.escape_text(results.measures[measure].label))


def _collect_lines(
    results: Results, rankings: Sequence[Ranking], setting: str, measure: str
) -> dict[str, dict[Any, Estimate]]:
    """Return the estimates of `measure` by line label and value of `setting`, for agents that completed."""
    runs = {(run.scenario, run.agent): run for run in results.runs}
    incomplete = results.unscored_agents | {(run.scenario, run.agent) for run in results.failed}
    lines: dict[str, dict[Any, Estimate]] = {}
    for ranking in rankings:
        for standing in ranking.standings:
            key = ranking.scenario, standing.agent
            if key in incomplete or setting not in runs[key].swept or measure not in standing.estimates:
                continue
            label = _format_line_label(runs[key], setting) + (" *" if standing.is_privileged else "")
            lines.setdefault(label, {})[runs[key].swept[setting]] = standing.estimates[measure]
    return lines


def _format_line_label(run: StoredRun, setting: str) -> str:
    """Return a legend label of the agent, scenario and swept values of `run`, excluding `setting`."""
    assert run.metadata.sweep is not None
    other_settings = {name: value for name, value in run.swept.items() if name != setting}
    label = notation.format_call(run.metadata.sweep.base_agent, other_settings)
    label += run.agent.removeprefix(run.metadata.agent)
    scenario = run.scenario
    for name, value in run.swept.items():
        if name.startswith("env."):
            scenario = scenario.replace(f"{name.removeprefix('env.')}={value}", "")
    scenario = scenario.strip(", ")
    return label if scenario in ("", "default") else f"{label}, {scenario}"
