"""Plots of the representational similarity analysis of contexts."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from evaluation.analysis.contexts import HYPOTHESES, Representation, compute_mean_rdm, select_comparable_seeds
from evaluation.figures import style
from evaluation.measures import Scale, estimate

_CEILING_LABEL = "noise ceiling"


def rdm(axes: Axes, seeds: Sequence[Representation], highest: float | None = None) -> AxesImage:
    """Plot one agent's RDM, averaged over `seeds`, with colours from 0 to `highest`. Return the image."""
    run = seeds[0].run
    start, stop = 0.5, seeds[0].sequences + 0.5
    extent = (start, stop, stop, start)
    mean_rdm = compute_mean_rdm(seeds)
    image = axes.imshow(mean_rdm, "viridis", vmin=0, vmax=highest, extent=extent, interpolation="none")
    title = style.escape_text(style.format_label(run.agent, bool(run.metadata.privileges)))
    comparable = select_comparable_seeds(seeds)
    if len(comparable) < len(seeds):
        title += f"\nseed {comparable[0].run.metadata.seed} only"
    axes.set_title(title, fontsize=9)
    axes.spines[:].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    return image


def unique_variance(axes: Axes, fits: pd.DataFrame, privileged: Collection[str] = ()) -> None:
    """Plot a table from `contexts.fits` as bars, with each agent's noise ceiling above its joint fit."""
    agents = style.sort_agents(fits["agent"])
    columns = [*HYPOTHESES, "r_squared"]
    width = 0.8 / len(agents)
    for index, agent in enumerate(agents):
        rows = fits[fits["agent"] == agent]
        positions = np.arange(len(columns)) - 0.4 + (index + 0.5) * width
        means, lows, highs = np.transpose([estimate(rows[column], Scale(0, 1)) for column in columns])
        label = style.escape_text(style.format_label(agent, agent in privileged))
        axes.bar(positions, means, 0.9 * width, color=style.get_colour(agent), label=label)
        axes.vlines(positions, lows, highs, color="0.15", linewidth=1)
        if rows["ceiling"].notna().all():
            bar_edges = positions[-1] + np.array([-0.45, 0.45]) * width
            (line,) = axes.plot(bar_edges, [rows["ceiling"].mean()] * 2, color="black", solid_capstyle="butt")
            if _CEILING_LABEL not in axes.get_legend_handles_labels()[1]:
                line.set_label(_CEILING_LABEL)
    axes.set_xticks(range(len(columns)), [*map(str.capitalize, HYPOTHESES), "All three"])
    axes.axvline(len(HYPOTHESES) - 0.5, color="0.85", linewidth=0.8)
    axes.set(ylabel="Variance explained (R²)", ylim=(0, 1.03), xlabel="Unique to each hypothesis, and joint")
