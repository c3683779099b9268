"""Whether an untrained WiNN learns the rules and retains them for `SEQUENCE_COUNT` sequences."""

import pandas as pd

from evaluation.figures import style, wcst_curves
from evaluation.studies.card_sorting import (
    WINN,
    aggregate_by_seed,
    run_agents,
    save_annotated_figure,
    save_summaries,
)
from evaluation.studies.claims import (
    PROPORTION,
    Claim,
    StudyOptions,
    create_proportion_scale,
    mark_unpublished,
)

SEQUENCE_COUNT = 30


def run_study(options: StudyOptions) -> list[Claim]:
    """Run an untrained WiNN for `SEQUENCE_COUNT` sequences, and write `stability.csv` and the figure."""
    env = {"sequences": SEQUENCE_COUNT, "shuffled_sequences": ()}
    results = run_agents(options, [WINN], env, pretraining="untrained", scenario="long")
    save_summaries([results], options, "stability")
    figure, axes = style.create_panels(1, 2)
    for panel, measure in zip(axes.flat, ("errors_per_block", "context_updates"), strict=True):
        wcst_curves.by_sequence(panel, results, measure)
    save_annotated_figure(figure, results, options, "stability")
    return build_claims(results.summary)


def build_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on WiNN's `late_accuracy` in `summary`, up to sequence 10 and after it."""
    tenth_accuracy = aggregate_by_seed(summary, "late_accuracy", [10])[WINN]
    max_early_accuracy = aggregate_by_seed(summary, "late_accuracy", range(1, 11), "max")[WINN]
    later_sequences = range(11, SEQUENCE_COUNT + 1)
    min_later_accuracy = aggregate_by_seed(summary, "late_accuracy", later_sequences, "min")[WINN]
    accuracy_measure = "accuracy in the second half of blocks"
    claims = [
        Claim(
            "The untrained WiNN learns the rules",
            f"{accuracy_measure} of sequence 10",
            tenth_accuracy,
            at_least=0.98,
            scale=PROPORTION,
        ),
        Claim(
            "Nearly every seed gets there",
            "share of seeds that reach 98% by then",
            max_early_accuracy >= 0.98,
            at_least=0.9,
            scale=create_proportion_scale(1),
        ),
        Claim(
            "It does not diverge",
            f"the lowest {accuracy_measure} of sequences 11 to {SEQUENCE_COUNT}",
            min_later_accuracy,
            at_least=0.95,
            scale=PROPORTION,
        ),
    ]
    return mark_unpublished(claims)
