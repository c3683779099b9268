"""The claims of the original WiNN paper (Sommers et al., 2025), on its shuffled order of rules."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from evaluation.figures import style, wcst_curves
from evaluation.results import Results
from evaluation.studies.card_sorting import (
    WINN,
    aggregate_by_seed,
    run_agents,
    save_annotated_figure,
    save_summaries,
)
from evaluation.studies.claims import PROPORTION, Claim, StudyOptions
from wcst_env import DEFAULT_RULES

COMPOSITIONAL_RULES = (
    "red object and cube",
    "green object and sphere",
    "blue wall and cylinder",
    "red floor and green wall",
    "blue floor and blue object",
    "green floor and red wall",
    "red object or sphere",
    "blue object or cube",
    "green wall or cylinder",
    "red floor or blue wall",
    "green floor or green object",
    "blue floor or red wall",
)
CONTROL_AGENTS = ("cnn-finetune", "cnn-readout")
FROZEN_AGENT = "winn, slow weights frozen"
SCORED_SEQUENCES = (3, 4)
PRETRAINING_NOISE = 0.25
"""The pretraining context noise that performed best on compositional rules, on the tuning seeds."""


def run_study(options: StudyOptions) -> list[Claim]:
    """Run WiNN on pretrained and on compositional rules, and write `flexibility.csv` and the figure."""
    env = {"order": "shuffled", "sequences": SCORED_SEQUENCES[-1]}
    frozen_settings: dict[str, Any] = {"name": FROZEN_AGENT, "slow_rate": 0.0}
    simple = run_agents(options, [WINN, (WINN, frozen_settings), *CONTROL_AGENTS], env, scenario="shuffled")

    compositional_env = env | {"rules": COMPOSITIONAL_RULES}
    settings = frozen_settings | {"pretraining_rules": DEFAULT_RULES}
    compositional = run_agents(options, [(WINN, settings)], compositional_env, scenario="compositional")
    if not options.quick:  # another noise level needs new pretraining
        settings = settings | {"pretraining_noise": PRETRAINING_NOISE}
    noisy = run_agents(
        options, [(WINN, settings)], compositional_env, scenario="compositional, noisier pretraining"
    )

    save_summaries([simple, compositional, noisy], options, "flexibility")
    save_annotated_figure(_plot_figure(simple, compositional), simple, options, "flexibility")
    return build_claims(simple.summary, compositional.summary, noisy.summary)


def _plot_figure(simple: Results, compositional: Results) -> Figure:
    """Plot images to criterion, and the accuracy after a switch for `simple` and `compositional` rules."""
    figure, axes = style.create_panels(1, 3, (3.4, 3.0))
    wcst_curves.by_sequence(axes[0, 0], simple, "images_to_criterion")
    for panel, results, title in (
        (axes[0, 1], simple, "Pretrained rules"),
        (axes[0, 2], compositional, "Unseen compositional rules"),
    ):
        wcst_curves.switch_accuracy(panel, results)
        panel.set_title(title, fontsize=10)
    style.add_legend(figure, axes[0, 0])
    return figure


def build_claims(simple: pd.DataFrame, compositional: pd.DataFrame, noisy: pd.DataFrame) -> list[Claim]:
    """Return the paper's claims from the summaries of the study's three scenarios.

    Args:
        simple: The runs on the rules that were used in pretraining.
        compositional: The runs on `COMPOSITIONAL_RULES`.
        noisy: The runs on `COMPOSITIONAL_RULES` after pretraining with `PRETRAINING_NOISE`.
    """

    def get_frozen_accuracy(summary: pd.DataFrame) -> pd.Series:
        return aggregate_by_seed(summary, "late_accuracy", SCORED_SEQUENCES)[FROZEN_AGENT]

    images_to_criterion = aggregate_by_seed(simple, "images_to_criterion", SCORED_SEQUENCES)
    accuracy_measure = "accuracy in the second half of blocks"
    return [
        *(
            Claim(
                f"WiNN infers rules from fewer images than {control}",
                "WiNN's images to criterion over the control's, sequences 3 and 4",
                images_to_criterion[WINN] / images_to_criterion[control],
                at_most=1,
            )
            for control in CONTROL_AGENTS
        ),
        Claim(
            "It works with its slow weights frozen",
            accuracy_measure,
            get_frozen_accuracy(simple),
            at_least=0.95,
            scale=PROPORTION,
        ),
        Claim(
            "It reaches unseen compositional rules through the context alone",
            f"{accuracy_measure}, slow weights frozen",
            get_frozen_accuracy(compositional),
            at_least=0.9,
            scale=PROPORTION,
        ),
        Claim(
            f"It does so after pretraining with a noise of {PRETRAINING_NOISE}",
            "the same",
            get_frozen_accuracy(noisy),
            at_least=0.9,
            scale=PROPORTION,
        ),
    ]
