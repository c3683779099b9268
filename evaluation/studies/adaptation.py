"""Figure 4: context updates and images to criterion, with and without sequence memory."""

from collections.abc import Iterable, Mapping

import pandas as pd
from matplotlib.figure import Figure

from evaluation.figures import style, wcst_curves
from evaluation.results import Results
from evaluation.studies.card_sorting import (
    DETECT,
    PRETRAINING_MODES,
    RESET,
    RNN_FW,
    STEADY_STATE_SEQUENCES,
    WINN,
    aggregate_by_seed,
    run_agents,
    save_annotated_figure,
    save_summaries,
)
from evaluation.studies.claims import UNBOUNDED, Claim, StudyOptions
from evaluation.tasks.wcst import PAPER_AGENTS

PRE_SHUFFLE_SEQUENCES = (8, 9, 10)


def run_study(options: StudyOptions) -> list[Claim]:
    """Run the paper's four agents, pretrained and untrained, and write `adaptation.csv` and the figure."""
    results = {mode: run_agents(options, PAPER_AGENTS, pretraining=mode) for mode in PRETRAINING_MODES}
    save_summaries(results.values(), options, "adaptation")
    save_annotated_figure(_plot_figure(results), results["pretrained"], options, "adaptation")
    return build_claims(results["pretrained"].summary, results["untrained"].summary)


def _plot_figure(results: Mapping[str, Results]) -> Figure:
    """Plot a row for each measure and a column for each pretraining mode, the keys of `results`."""
    figure, axes = style.create_panels(2, 2, sharex=True)
    for column, mode in zip(axes.T, PRETRAINING_MODES, strict=True):
        for panel, measure in zip(column, ("context_updates", "images_to_criterion"), strict=True):
            wcst_curves.by_sequence(panel, results[mode], measure)
        column[0].set(title=f"{mode.capitalize()} WiNN", xlabel="")
    style.add_legend(figure, axes[1, 0])
    return figure


def build_claims(pretrained: pd.DataFrame, untrained: pd.DataFrame) -> list[Claim]:
    """Return the claims of Figure 4 from the summaries of the `pretrained` and the `untrained` runs."""
    return [
        *build_ranking_claims(pretrained),
        *_build_shuffle_claims(pretrained),
        *_build_criterion_claims(pretrained),
        *_build_untrained_claims(untrained),
    ]


def _average_updates(summary: pd.DataFrame, sequences: Iterable[int]) -> pd.DataFrame:
    """Return mean context updates by seed and agent, clipped to at least 1 so that every ratio is finite."""
    return aggregate_by_seed(summary, "context_updates", sequences).clip(lower=1)


def _build_extreme_claims(updates: pd.DataFrame, prefix: str, sequence_label: str) -> list[Claim]:
    """Return the claims that WiNN has the highest value in `updates`, and RNN-FW the lowest."""
    return [
        Claim(
            f"{prefix}WiNN makes the most context updates",
            f"its updates over the next highest, {sequence_label}",
            updates[WINN] / updates.drop(columns=WINN).max(axis=1),
            at_least=1,
        ),
        Claim(
            f"{prefix}RNN-FW makes the fewest, fewer than Detect too",
            f"its updates over the next lowest, {sequence_label}",
            updates[RNN_FW] / updates.drop(columns=RNN_FW).min(axis=1),
            at_most=1,
        ),
    ]


def build_ranking_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on how the agents in `summary` rank by their number of context updates."""
    steady_state = _average_updates(summary, STEADY_STATE_SEQUENCES)
    first_sequence = _average_updates(summary, [1])
    return [
        *_build_extreme_claims(steady_state, "", "sequences 3 to 10"),
        Claim(
            "Detect and Reset make a similar number",
            "Detect's updates over Reset's, sequences 3 to 10",
            steady_state[DETECT] / steady_state[RESET],
            at_least=0.67,
            at_most=1.5,
        ),
        *(
            Claim(
                f"Already in sequence 1, {agent} needs fewer updates than WiNN",
                "its updates over WiNN's",
                first_sequence[agent] / first_sequence[WINN],
                at_most=1,
            )
            for agent in (RESET, RNN_FW, DETECT)
        ),
    ]


def _build_shuffle_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on context updates in the shuffled sequence 11 and in sequence 12."""
    before = _average_updates(summary, PRE_SHUFFLE_SEQUENCES)
    shuffled = _average_updates(summary, [11])
    after = _average_updates(summary, [12])
    increase = shuffled / before
    measure = "updates in sequence 11 over their mean in 8 to 10"
    claims = [
        Claim(f"The shuffle leaves {agent} unaffected", measure, increase[agent], at_least=0.67, at_most=1.5)
        for agent in (WINN, RESET)
    ]
    for agent in (RNN_FW, DETECT):
        claims += [
            Claim(f"The shuffle sharply raises {agent}'s updates", measure, increase[agent], at_least=2),
            Claim(
                "It recovers in sequence 12",
                "updates in 12 over those in 11",
                after[agent] / shuffled[agent],
                at_most=1,
            ),
            Claim(
                "But not completely",
                "updates in 12 over their mean in 8 to 10",
                after[agent] / before[agent],
                at_least=1,
            ),
        ]
    return claims


def _build_criterion_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on the memory agents' `images_to_criterion`."""
    steady_state, before, shuffled = (
        aggregate_by_seed(summary, "images_to_criterion", sequences)
        for sequences in (STEADY_STATE_SEQUENCES, PRE_SHUFFLE_SEQUENCES, [11])
    )
    slower_memory_agent = steady_state[[RNN_FW, DETECT]].max(axis=1)
    measure = "the slower one's images to criterion over {}'s, sequences 3 to 10"
    return [
        Claim(
            "Both memory agents need far fewer images than WiNN",
            measure.format("WiNN"),
            slower_memory_agent / steady_state[WINN],
            at_most=0.75,
        ),
        Claim(
            "They also need fewer than Reset",
            measure.format("Reset"),
            slower_memory_agent / steady_state[RESET],
            at_most=1,
        ),
        Claim(
            "RNN-FW approaches ten images",
            "images to criterion, sequences 3 to 10",
            steady_state[RNN_FW],
            at_most=11,
        ),
        *(
            Claim(
                f"The shuffle sharply raises {agent}'s images",
                "images to criterion in sequence 11 less their mean in 8 to 10",
                shuffled[agent] - before[agent],
                at_least=2,
                scale=UNBOUNDED,
            )
            for agent in (RNN_FW, DETECT)
        ),
    ]


def _build_untrained_claims(summary: pd.DataFrame) -> list[Claim]:
    late_updates = _average_updates(summary, PRE_SHUFFLE_SEQUENCES)
    return [
        Claim(
            "Untrained: all agents need many updates at first",
            "updates in sequence 1 over their mean in 8 to 10, for the agent with the least change",
            (_average_updates(summary, [1]) / late_updates).min(axis=1),
            at_least=2,
        ),
        *_build_extreme_claims(late_updates, "Untrained, later: ", "sequences 8 to 10"),
    ]
