"""The sensitivity of the paper's conclusions to the number of steps and the noise in pretraining.

Only the pretraining of attention and readout varies. The memory and the detector are those of the recipe.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from agents.winn.recipes import RECIPES
from evaluation.analysis import contexts
from evaluation.figures import style
from evaluation.results import Results
from evaluation.studies import adaptation, detection, representations
from evaluation.studies.card_sorting import (
    DETECT,
    STEADY_STATE_SEQUENCES,
    aggregate_by_seed,
    compute_detection_scores,
    run_agents,
)
from evaluation.studies.claims import Claim, StudyOptions, mark_unpublished
from evaluation.studies.sensitivity_figure import plot_figure
from evaluation.tasks.wcst import PAPER_AGENTS

_PAPER = RECIPES["paper"]
_THOROUGH = RECIPES["thorough"]
STEPS_AND_NOISE = (
    *((steps, _PAPER.noise) for steps in (150, _PAPER.steps, 800, _THOROUGH.steps)),
    *((steps, _THOROUGH.noise) for steps in (_PAPER.steps, _THOROUGH.steps)),
)
SEQUENCES = range(1, 11)
ROUTINE_SEQUENCE_COUNT = 10
"""The `pretraining_sequences` of the variant that is pretrained with WiNN's online learning rule."""
CONCLUSIONS = {
    "WiNN makes the most context updates": "WiNN makes the most updates",
    "RNN-FW makes the fewest, fewer than Detect too": "RNN-FW makes the fewest",
    "Detect and Reset make a similar number": "Detect is like Reset",
    "Pretrained: precision is about 0.9": "Detection is precise",
    "Pretrained: recall is about 0.9": "Detection misses little",
    "WiNN's contexts drift with time": "WiNN drifts",
    "The rule explains almost none of them": "WiNN is not organised by rule",
    "For RNN-FW the rule explains the most": "RNN-FW is organised by rule",
    "Time comes second, with a share of its own": "RNN-FW drifts too",
    "Memory and Reset both reduce the drift": "Memory and Reset reduce drift",
}
"""The statements of Figures 3 to 5 that this study tests, each with a self-contained label."""


def run_study(options: StudyOptions) -> list[Claim]:
    """Run the paper's agents under each pretraining variant, and write `sensitivity.csv` and the figure."""
    tables = {}
    claims: dict[str, dict[str, Claim]] = {conclusion: {} for conclusion in CONCLUSIONS.values()}
    for variant, settings in list_pretraining_variants(options).items():
        results = _run_variant(options, variant, settings)
        fits = contexts.fits(contexts.representations(results))
        tables[variant] = _tabulate_measures(results.summary, fits)
        for conclusion, claim in select_conclusions(results.summary, fits).items():
            claims[conclusion][variant] = claim
    table = pd.concat(tables, names=["pretraining", None]).reset_index(0)
    table.to_csv(options.output_directory / "sensitivity.csv", index=False)
    recipe = RECIPES[options.recipe]
    figure = plot_figure(table, claims, options.recipe, _format_variant(recipe.steps, recipe.noise))
    style.save_figure(figure, options.figure_directory, "sensitivity")
    return mark_unpublished(
        build_worst_case_claim(conclusion, variant_claims) for conclusion, variant_claims in claims.items()
    )


def list_pretraining_variants(options: StudyOptions) -> dict[str, dict[str, Any]]:
    """Return each variant's agent settings by label. The variant equal to `options.recipe` has none."""
    recipe = RECIPES[options.recipe]
    bundled = [(bundled_recipe.steps, bundled_recipe.noise) for bundled_recipe in RECIPES.values()]
    variants: dict[str, dict[str, Any]] = {}
    for steps, noise in bundled if options.quick else STEPS_AND_NOISE:
        is_recipe = (steps, noise) == (recipe.steps, recipe.noise)
        settings = {} if is_recipe else {"pretraining_steps": steps, "pretraining_noise": noise}
        variants[_format_variant(steps, noise)] = settings
    if not options.quick:
        variants["its own routine"] = {"pretraining_sequences": ROUTINE_SEQUENCE_COUNT}
    return variants


def _format_variant(steps: int, noise: float) -> str:
    return f"{steps:,} steps, noise {noise:g}"


def _run_variant(options: StudyOptions, variant: str, settings: dict[str, Any]) -> Results:
    if not settings:  # the runs of Figures 3 to 5, which may be stored already
        return run_agents(options, PAPER_AGENTS)
    agents = [(name, settings | {"name": name}) for name in PAPER_AGENTS]
    return run_agents(options, agents, {"sequences": len(SEQUENCES)}, scenario=variant)


def _tabulate_measures(summary: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """Return the unique variances, context updates and detection scores of each agent and seed."""
    table = fits.set_index(["agent", "seed"])[["recipe", "temporal", "rule"]]
    table["context_updates"] = aggregate_by_seed(summary, "context_updates", STEADY_STATE_SEQUENCES).unstack()
    for name, scores in compute_detection_scores(summary, DETECT, SEQUENCES).items():
        table[name] = pd.concat({DETECT: scores})
    return table.reset_index()


def select_conclusions(summary: pd.DataFrame, fits: pd.DataFrame) -> dict[str, Claim]:
    """Return the claim for each of `CONCLUSIONS` by its label, from one variant's `summary` and `fits`."""
    claims = [
        *adaptation.build_ranking_claims(summary),
        *detection.build_pretrained_claims(summary, SEQUENCES),
        *representations.build_claims(fits),
    ]
    claims_by_statement = {claim.statement: claim for claim in claims}
    return {conclusion: claims_by_statement[statement] for statement, conclusion in CONCLUSIONS.items()}


def build_worst_case_claim(conclusion: str, variant_claims: Mapping[str, Claim]) -> Claim:
    """Return the claim that `conclusion` always holds, tested on the least supported of `variant_claims`."""
    variant = min(variant_claims, key=lambda label: _get_support_sort_key(variant_claims[label]))
    claim = variant_claims[variant]
    return replace(
        claim,
        statement=f"Under every pretraining: {conclusion}",
        measure=f"{claim.measure}, at its worst ({variant})",
    )


def _get_support_sort_key(claim: Claim) -> tuple[bool, bool, float]:
    """Return a sort key that orders claims by verdict, then by the mean's margin inside the range."""
    mean, low, high = claim.estimate
    overlaps_range = claim.at_least <= high and low <= claim.at_most
    is_inside_range = claim.at_least <= low and high <= claim.at_most
    return overlaps_range, is_inside_range, min(mean - claim.at_least, claim.at_most - mean)
