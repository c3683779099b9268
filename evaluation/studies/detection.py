"""Figure 3: how well WiNN's loss signals rule switches."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from evaluation.figures import style, wcst_curves
from evaluation.measures.wcst import DETECTION_WINDOW
from evaluation.results import Results
from evaluation.studies.card_sorting import (
    DETECT,
    PRETRAINING_MODES,
    compute_detection_scores,
    create_detection_scale,
    run_agents,
    save_annotated_figure,
    save_summaries,
)
from evaluation.studies.claims import Claim, StudyOptions

ALL_SEQUENCES = range(1, 13)


def run_study(options: StudyOptions) -> list[Claim]:
    """Run the agent `DETECT`, pretrained and untrained, and write `detection.csv` and the figure."""
    results = {mode: run_agents(options, [DETECT], pretraining=mode) for mode in PRETRAINING_MODES}
    save_summaries(results.values(), options, "detection")
    save_annotated_figure(_plot_figure(results), results["pretrained"], options, "detection")
    return [
        *build_pretrained_claims(results["pretrained"].summary, ALL_SEQUENCES),
        *build_untrained_claims(results["untrained"].summary),
    ]


def _plot_figure(results: Mapping[str, Results]) -> Figure:
    """Plot precision above recall, with a column for each pretraining mode, the keys of `results`."""
    figure, axes = style.create_panels(2, 2, (3.8, 2.5), sharex=True, sharey=True)
    for column, mode in zip(axes.T, PRETRAINING_MODES, strict=True):
        for panel, measure in zip(column, ("detection_precision", "detection_recall"), strict=True):
            wcst_curves.by_sequence(panel, results[mode], measure)
            panel.label_outer()
        column[0].set_title(f"{mode.capitalize()} WiNN")
    style.add_legend(figure, axes[0, 0])
    return figure


def build_pretrained_claims(summary: pd.DataFrame, sequences: range) -> list[Claim]:
    """Return the claims on precision and recall in `summary`, over `sequences` and in sequence 1."""
    scores = compute_detection_scores(summary, DETECT, sequences)
    return [
        Claim(
            "Pretrained: precision is about 0.9",
            f"share of detections within {DETECTION_WINDOW} images of a switch",
            scores["precision"],
            at_least=0.85,
            scale=create_detection_scale(sequences),
        ),
        Claim(
            "Pretrained: recall is about 0.9",
            "share of switches so detected",
            scores["recall"],
            at_least=0.85,
            scale=create_detection_scale(sequences),
        ),
        Claim(
            "Pretrained: that holds from the first presentation",
            "the lower of precision and recall in sequence 1",
            compute_detection_scores(summary, DETECT, [1]).min(axis=1),
            at_least=0.75,
            scale=create_detection_scale([1]),
        ),
    ]


def build_untrained_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on how the untrained agent's precision and recall develop in `summary`."""
    late_sequences = range(7, 11)
    return [
        Claim(
            "Untrained: recall is low at first",
            "recall in sequence 1",
            compute_detection_scores(summary, DETECT, [1])["recall"],
            at_most=0.5,
            scale=create_detection_scale([1]),
        ),
        Claim(
            "Untrained: recall catches up after about six presentations",
            "recall in sequences 7 to 10",
            compute_detection_scores(summary, DETECT, late_sequences)["recall"],
            at_least=0.85,
            scale=create_detection_scale(late_sequences),
        ),
        Claim(
            "Untrained: precision stays high throughout",
            "precision over all sequences",
            compute_detection_scores(summary, DETECT, ALL_SEQUENCES)["precision"],
            at_least=0.85,
            scale=create_detection_scale(ALL_SEQUENCES),
        ),
    ]
