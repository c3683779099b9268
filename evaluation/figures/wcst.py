"""The figures of a card-sorting report."""

import math
from collections.abc import Callable

from matplotlib.figure import Figure

from evaluation.analysis import contexts
from evaluation.figures import style, wcst_contexts, wcst_curves
from evaluation.figures.scenarios import NamedFigures, format_measure_figure_name
from evaluation.results import Results

_MAX_RDMS_PER_ROW = 4


def draw_figures(results: Results) -> NamedFigures:
    """Yield a (file name, figure) pair for each plot of the one scenario in `results` that has data."""
    summary = results.summary
    for name in ("errors_per_block", "images_to_criterion", "context_updates"):
        if summary[name].notna().any():
            yield name, _draw_panel(wcst_curves.by_sequence, results, name)
    for number, measure in enumerate(results.users_measures, 1):
        if summary[measure.name].notna().any():
            figure = _draw_panel(wcst_curves.by_sequence, results, measure.name)
            yield format_measure_figure_name(number, measure), figure
    if summary["switches"].any():
        yield "switch_accuracy", _draw_panel(wcst_curves.switch_accuracy, results)
        participants = Results([run for run in results.runs if run.is_human])
        if participants.runs and participants.summary["switches"].any():
            yield "response_time", _draw_panel(wcst_curves.switch_response_time, participants)
    if summary["detection_recall"].notna().any():
        yield "detection", _draw_detection(results)
    if representations := contexts.representations(results):
        yield "representations", _draw_rdms(representations)
        fits = contexts.fits(representations)
        yield "unique_variance", _draw_panel(wcst_contexts.unique_variance, fits, results.privileged)


def _draw_panel(plot: Callable[..., None], *arguments: object) -> Figure:
    """Return a figure with one panel, filled by `plot(axes, *arguments)`, and a legend."""
    figure, axes = style.create_panels(size=style.PANEL_SIZE)
    plot(axes[0, 0], *arguments)
    style.add_legend(figure, axes[0, 0])
    return figure


def _draw_detection(results: Results) -> Figure:
    figure, axes = style.create_panels(1, 2, (3.4, 2.8))
    wcst_curves.by_sequence(axes[0, 0], results, "detection_precision")
    wcst_curves.by_sequence(axes[0, 1], results, "detection_recall")
    style.add_legend(figure, axes[0, 1])
    return figure


def _draw_rdms(representations: list[contexts.Representation]) -> Figure:
    """Draw each agent's mean RDM over its `representations`, with a shared colour scale."""
    by_agent: dict[str, list[contexts.Representation]] = {}
    for representation in representations:
        by_agent.setdefault(representation.run.agent, []).append(representation)
    agent_count = len(by_agent)
    max_distance = max(contexts.compute_mean_rdm(seeds).max() for seeds in by_agent.values()) or 1.0
    row_count = math.ceil(agent_count / _MAX_RDMS_PER_ROW)
    column_count = math.ceil(agent_count / row_count)
    figure, axes = style.create_panels(row_count, column_count, (2.1, 2.4))
    figure.set_figwidth(figure.get_figwidth() + 1)
    images = [
        wcst_contexts.rdm(panel, by_agent[agent], max_distance)
        for panel, agent in zip(axes.flat, style.sort_agents(by_agent), strict=False)
    ]
    for panel in axes.flat[agent_count:]:
        panel.set_axis_off()
    for panel in axes[:, 0]:
        panel.set_ylabel("Sequence")
    for panel in axes.flat[agent_count - column_count : agent_count]:
        panel.set_xlabel("Sequence")
    colour_bar = figure.colorbar(images[0], ax=axes, shrink=0.9 / row_count, pad=0.02, label="Dissimilarity")
    colour_bar.ax.tick_params(labelsize=9)
    return figure
