"""The figure of the sensitivity study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from evaluation.figures import style
from evaluation.studies.card_sorting import DETECT, RESET, RNN_FW
from evaluation.studies.claims import Claim
from evaluation.tasks.wcst import PAPER_AGENTS


def plot_figure(
    table: pd.DataFrame, claims: Mapping[str, Mapping[str, Claim]], recipe: str, recipe_variant: str
) -> Figure:
    """Plot four panels of measures and one of verdicts, with a column for each pretraining variant.

    Args:
        table: The rows of `sensitivity.csv`.
        claims: The claims by conclusion and then by variant.
        recipe: WiNN's recipe, for the footnote.
        recipe_variant: The variant that equals the recipe. Its column is shaded.
    """
    figure, axes = style.create_panels(5, 1, (9.0, 2.1), sharex=True, height_ratios=[1, 1, 1, 1, 1.7])
    time_panel, rule_panel, update_panel, detection_panel, verdict_panel = axes.flat
    variants = list(table["pretraining"].unique())
    table = table.assign(position=table["pretraining"].map(variants.index))
    offsets = np.linspace(-0.27, 0.27, len(PAPER_AGENTS)).tolist()
    for panel, measure, title in (
        (time_panel, "temporal", "Drift: unique\nvariance of time"),
        (rule_panel, "rule", "Unique variance\nof rule"),
        (update_panel, "context_updates", "Context updates\na sequence"),
    ):
        for offset, agent in zip(offsets, PAPER_AGENTS, strict=True):
            label = style.format_label(agent, agent in (RESET, RNN_FW))
            _plot_seeds(
                panel, table[table["agent"] == agent], measure, offset, style.get_colour(agent), label
            )
        panel.set_ylabel(title)
    update_panel.set_yscale("log")
    for offset, measure, colour in ((-0.1, "precision", "0.1"), (0.1, "recall", "0.6")):
        _plot_seeds(detection_panel, table[table["agent"] == DETECT], measure, offset, colour, measure)
    detection_panel.set(ylabel="Detection", ylim=(0, 1.05))
    for panel, title in ((time_panel, "* privileged"), (detection_panel, "")):
        panel.legend(
            frameon=False,
            fontsize=8,
            loc="center right",
            bbox_to_anchor=(-0.13, 0.5),
            title=title,
            title_fontsize=8,
        )
    _plot_seed_counts(verdict_panel, claims)
    recipe_position = variants.index(recipe_variant)
    for panel in (time_panel, rule_panel, update_panel, detection_panel):
        panel.axvspan(recipe_position - 0.5, recipe_position + 0.5, color="0.93", zorder=0)
    tick_labels = [variant.replace(", ", "\n").replace("own ", "own\n") for variant in variants]
    verdict_panel.set_xticks(range(len(variants)), tick_labels, fontsize=8)
    verdict_panel.set_xlabel("How attention and readout were pretrained")
    footnote = (
        f"Dots are seeds. WiNN recipe: {recipe} in the shaded column. The others change its pretraining "
        "alone, so their memory and detector are not tuned for them."
    )
    return style.add_footnote(figure, footnote)


def _plot_seeds(
    panel: Axes, rows: pd.DataFrame, measure: str, offset: float, colour: ColorType, label: str
) -> None:
    """Plot a dot for each seed's `measure` and a dash for their mean, at `position` plus `offset`."""
    positions = rows["position"] + offset
    panel.plot(positions, rows[measure], ".", color=colour, markersize=4, alpha=0.7)
    means = rows[measure].groupby(positions).mean()
    panel.plot(means.index, means, "_", color=colour, markersize=11, markeredgewidth=2, label=label)


def _mask_samples_in_range(claim: Claim) -> np.ndarray:
    """Return a mask of the seeds whose sample lies in the range of `claim`."""
    samples = np.asarray(claim.samples, float)
    return (claim.at_least <= samples) & (samples <= claim.at_most)


def _plot_seed_counts(panel: Axes, claims: Mapping[str, Mapping[str, Claim]]) -> None:
    """Plot a (conclusion, variant) heat map of the number of seeds whose sample lies in the claim's range."""
    is_in_range = np.array([list(map(_mask_samples_in_range, row.values())) for row in claims.values()])
    seed_count = is_in_range.shape[2]
    panel.imshow(is_in_range.mean(axis=2), "Greens", vmin=0, vmax=1.8, aspect="auto")
    for (row, column), count in np.ndenumerate(is_in_range.sum(axis=2)):
        panel.text(column, row, f"{count} of {seed_count}", ha="center", va="center", fontsize=8)
    panel.set_yticks(range(len(claims)), list(claims), fontsize=8)
    panel.set_title("Seeds in which each of the paper's conclusions holds", fontsize=9)
