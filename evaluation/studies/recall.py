"""`winn-recall` against its ablations, the unprivileged WiNN agents and the ideal observer."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from evaluation.figures import style, wcst_curves
from evaluation.results import Results
from evaluation.studies.card_sorting import (
    DETECT,
    STEADY_STATE_SEQUENCES,
    WINN,
    aggregate_by_seed,
    compute_detection_scores,
    create_detection_scale,
    run_agents,
    save_annotated_figure,
    save_summaries,
)
from evaluation.studies.claims import UNBOUNDED, Claim, StudyOptions, mark_unpublished

RECALL = "winn-recall"
REWARD_ONLY_OBSERVER = "ideal, no short cut"
"""The name of the ideal observer that uses neither the image statistics nor the block lengths."""
OBSERVERS = (
    "ideal-observer",
    ("ideal-observer", {"statistics": False, "counting": False, "name": REWARD_ONLY_OBSERVER}),
)
ABLATIONS: dict[str, dict[str, object]] = {
    "no order model": {"order_depth": 0},
    "no library": {"capacity": 2},
    "no slow weights": {"slow_rate": 0.0},
}
_ABLATION_SEQUENCES = (3, 4, 5)


def run_study(options: StudyOptions) -> list[Claim]:
    """Run `winn-recall`, its baselines and its ablations, and write `recall.csv` and the figure."""
    fixed = _run_jittered_blocks(options, [RECALL, DETECT, *OBSERVERS], "fixed", 12)
    shuffled = _run_jittered_blocks(options, [RECALL, WINN, *OBSERVERS], "shuffled", 10)
    ablated_agents = [(RECALL, settings | {"name": name}) for name, settings in ABLATIONS.items()]
    ablated = _run_jittered_blocks(options, ablated_agents, "fixed", _ABLATION_SEQUENCES[-1])
    save_summaries([fixed, shuffled, ablated], options, "recall")
    save_annotated_figure(_plot_figure(fixed, shuffled), fixed, options, "recall")
    return build_claims(fixed.summary, shuffled.summary, ablated.summary)


def _run_jittered_blocks(
    options: StudyOptions, agents: Iterable[Any], order: str, sequence_count: int
) -> Results:
    """Run `agents` on blocks of 400 to 1,200 trials. Sequence 11, if there is one, is shuffled."""
    env = {
        "order": order,
        "sequences": sequence_count,
        "block_length_jitter": 400,
        "shuffled_sequences": [11] if sequence_count > 10 else [],
    }
    return run_agents(options, agents, env, scenario=f"{order}, jittered", own_weights=False)


def _plot_figure(fixed: Results, shuffled: Results) -> Figure:
    """Plot errors per block against the sequence, for the `fixed` and the `shuffled` order."""
    figure, axes = style.create_panels(1, 2)
    for panel, results, title in zip(axes.flat, (fixed, shuffled), ("Fixed", "Shuffled"), strict=True):
        wcst_curves.by_sequence(panel, results, "errors_per_block")
        panel.set_title(f"{title} order, blocks of 400 to 1,200", fontsize=10)
        panel.legend(frameon=False, fontsize=8)
    return figure


def build_claims(fixed: pd.DataFrame, shuffled: pd.DataFrame, ablated: pd.DataFrame) -> list[Claim]:
    """Return the claims from the summaries of the `fixed` order, the `shuffled` order and the ablations."""

    def average_errors(sequences: Iterable[int]) -> pd.Series:
        return aggregate_by_seed(fixed, "errors_per_block", sequences)[RECALL]

    ablated_errors = aggregate_by_seed(ablated, "errors_per_block", _ABLATION_SEQUENCES)
    claims = [
        *_build_order_claims(fixed, "Fixed", baseline_agent=DETECT, max_errors=1.5),
        *_build_order_claims(shuffled, "Shuffled", baseline_agent=WINN, max_errors=2.5),
        Claim(
            "It recovers from a shuffled sequence",
            "errors in 12 over those in 10",
            average_errors([12]) / average_errors([10]),
            at_most=1.2,
        ),
        *(
            Claim(
                f"With {name} it is worse",
                "added errors a block, fixed order, sequences 3 to 5",
                errors - average_errors(_ABLATION_SEQUENCES),
                at_least=0,
                scale=UNBOUNDED,
            )
            for name, errors in ablated_errors.items()
        ),
    ]
    return mark_unpublished(claims)


def _build_order_claims(
    summary: pd.DataFrame, order_label: str, baseline_agent: str, max_errors: float
) -> list[Claim]:
    """Return the claims on errors per block and on switch detection under one order of rules."""
    errors = aggregate_by_seed(summary, "errors_per_block", STEADY_STATE_SEQUENCES)
    scores = compute_detection_scores(summary, RECALL, STEADY_STATE_SEQUENCES)
    scale = create_detection_scale(STEADY_STATE_SEQUENCES)
    return [
        Claim(
            f"{order_label} order: it makes few errors",
            "errors a block, sequences 3 to 10",
            errors[RECALL],
            at_most=max_errors,
        ),
        Claim(
            f"It makes at most half of {baseline_agent}'s",
            "the ratio",
            errors[RECALL] / errors[baseline_agent],
            at_most=0.5,
        ),
        Claim(
            "It is close to an ideal observer that takes no short cut",
            "the ratio",
            errors[RECALL] / errors[REWARD_ONLY_OBSERVER],
            at_most=1.5,
        ),
        Claim("It detects the switches", "precision", scores["precision"], at_least=0.98, scale=scale),
        Claim("It misses few", "recall", scores["recall"], at_least=0.98, scale=scale),
    ]
