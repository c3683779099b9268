"""Whether knowing the task family speeds up adaptation: `esn-family` against a tuned ReservoirPy RLS.

An adaptation step is a step whose observation has a non-zero target weight: washout, nudging or fade.
The baseline is tuned separately for each budget of steps, on seeds that are not reported.
"""

from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import loky
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from evaluation.figures import style
from evaluation.studies import reservoirpy_baseline as baseline
from evaluation.studies.claims import Claim, StudyOptions, mark_unpublished
from evaluation.studies.trajectory import (
    PASS_RATE_MEASURE,
    PASS_RATE_SCALE,
    run_agents,
    select_test_orientations,
)
from evaluation.tasks.trajectory import UNSEEN_ORIENTATIONS
from trajectory_env import PASS_THRESHOLD, Options

MIN_PASS_RATE = 0.95
"""The minimum pass rate at which a number of adaptation steps counts as sufficient."""
FAMILY_BUDGETS = (6, 8, 10, 14, 20, 30)
"""The numbers of adaptation steps for `esn-family`, each split equally into washout and nudging."""
BASELINE_BUDGETS = (50, 60, 70, 80, 90)
TUNING_SEEDS = range(1000, 1006)
HALVING_ROUNDS = ((2, 60), (12, 12), (72, 1))
"""For each round of successive halving, the cumulative runs per candidate and the candidates to keep."""


@dataclass(frozen=True)
class BaselineCandidate:
    """One point of the baseline's hyperparameter grid."""

    settings: baseline.ReservoirPySettings
    schedule: Options
    """The environment options that split the budget into washout, nudging and fade."""


def run_study(options: StudyOptions) -> list[Claim]:
    """Measure pass rates of `esn-family` and ReservoirPy by step budget; write the CSV and the figure."""
    baseline.import_nodes()  # without ReservoirPy, fail before the first run
    family_budgets = (20,) if options.quick else FAMILY_BUDGETS
    baseline_budgets = BASELINE_BUDGETS[-1:] if options.quick else BASELINE_BUDGETS
    tables = [_evaluate_family(budget, options) for budget in family_budgets]
    targets = baseline.generate_targets(range(options.seed_count), select_test_orientations(options))
    with loky.ProcessPoolExecutor(options.worker_count or None) as pool:
        tables += pool.map(
            partial(_evaluate_baseline, targets=targets, quick=options.quick), baseline_budgets
        )
    table = pd.concat(tables, ignore_index=True)
    table["passed"] = table["closed_loop_nmse"] < PASS_THRESHOLD
    table.to_csv(options.output_directory / "trajectory_efficiency.csv", index=False)
    style.save_figure(_plot_figure(table), options.figure_directory, "trajectory_efficiency")
    return build_claims(table)


def _evaluate_family(budget: int, options: StudyOptions) -> pd.DataFrame:
    """Return the closed-loop NMSE of `esn-family` after `budget` steps, for each seed and orientation."""
    phases = {"washout": budget // 2, "nudging": budget - budget // 2, "fade": 0}
    orientations = select_test_orientations(options)
    summary = run_agents(
        options, f"{budget} steps", ["esn-family"], orientation=orientations, **phases
    ).summary
    return summary[["agent", "seed", "orientation", "closed_loop_nmse"]].assign(steps=budget, **phases)


def _evaluate_baseline(budget: int, targets: list[baseline.TargetCurve], quick: bool) -> pd.DataFrame:
    """Tune the baseline for `budget` steps, and return its settings and its NMSE on each of `targets`."""
    candidates = list_candidates(budget)
    tuning_targets = baseline.generate_targets(TUNING_SEEDS, UNSEEN_ORIENTATIONS)
    permutation = np.random.default_rng(0).permutation(len(tuning_targets))
    tuning_targets = [tuning_targets[index] for index in permutation]
    if quick:
        candidates = candidates[::100]
        tuning_targets = tuning_targets[:2]
    rows = []
    with threadpool_limits(1):
        best = select_best_candidate(candidates, tuning_targets)
        for target in targets:
            nmse = baseline.measure_closed_loop_nmse(best.settings, target, best.schedule)
            rows.append((target.seed, target.orientation, nmse))
    phases = {name: getattr(best.schedule, name) for name in ("washout", "nudging", "fade")}
    table = pd.DataFrame(rows, columns=["seed", "orientation", "closed_loop_nmse"])
    return table.assign(agent=baseline.NAME, steps=budget, **phases, **asdict(best.settings))


def list_candidates(budget: int) -> list[BaselineCandidate]:
    """Return the grid over the readout's settings, the reservoir's settings and the split of `budget`.

    The reservoir is included because the length of its memory determines the washout that it needs.
    """
    settings_grid = product((1e-4, 1e-3, 1e-2), (1.0, 0.98), (0.3, 0.6, 0.9), (0.3, 0.6, 0.9))
    schedules = [
        Options(washout=washout, nudging=budget - washout - fade, fade=fade)
        for washout, fade in product((3, 8, 15, 25), (0, 10))
    ]
    return [
        BaselineCandidate(baseline.ReservoirPySettings(*values), schedule)
        for values, schedule in product(settings_grid, schedules)
    ]


def select_best_candidate(
    candidates: list[BaselineCandidate], targets: list[baseline.TargetCurve]
) -> BaselineCandidate:
    """Return the candidate with the fewest failures on `targets`, breaking ties by the mean log NMSE."""
    errors: dict[BaselineCandidate, list[float]] = {candidate: [] for candidate in candidates}

    def rank_candidate(candidate: BaselineCandidate) -> tuple[int, float]:
        failure_count = sum(error >= PASS_THRESHOLD for error in errors[candidate])
        return failure_count, np.log(errors[candidate]).mean()

    for run_count, survivor_count in HALVING_ROUNDS:
        for candidate in candidates:
            for target in targets[len(errors[candidate]) : run_count]:
                nmse = baseline.measure_closed_loop_nmse(candidate.settings, target, candidate.schedule)
                errors[candidate].append(nmse)
        candidates = sorted(candidates, key=rank_candidate)[:survivor_count]
    return candidates[0]


def _plot_figure(table: pd.DataFrame) -> Figure:
    """Plot the pass rates of `esn-family` and the baseline in `table` against the column `steps`."""
    figure, axes = style.create_panels(size=(5.2, 3.2))
    panel = axes[0, 0]
    pass_rates = table.groupby(["agent", "steps", "seed"])["passed"].mean().reset_index()
    family_rows = pass_rates[pass_rates["agent"] == "esn-family"]
    baseline_rows = pass_rates[pass_rates["agent"] == baseline.NAME]
    style.plot_interval(panel, family_rows, "steps", "passed", "esn-family", PASS_RATE_SCALE)
    style.plot_interval(panel, baseline_rows, "steps", "passed", baseline.NAME, PASS_RATE_SCALE, color="0.25")
    panel.axhline(
        MIN_PASS_RATE, color="0.3", linestyle=":", linewidth=1.2, label=f"{MIN_PASS_RATE:.0%}", zorder=1
    )
    panel.set(xlabel="Adaptation steps", ylabel="Runs that pass", xlim=(0, None), ylim=(-0.02, 1.03))
    panel.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    style.add_legend(figure, panel)
    return figure


def build_claims(table: pd.DataFrame) -> list[Claim]:
    """Return the claims from the rows of `trajectory_efficiency.csv`.

    The step ratio is conservative: it divides by the baseline's last budget before its first sufficient one.
    """
    pass_rates = table.groupby(["agent", "seed", "steps"])["passed"].mean()
    family_rates = pass_rates["esn-family"].unstack("steps")
    baseline_rates = pass_rates[baseline.NAME].unstack("steps")
    is_sufficient = family_rates >= MIN_PASS_RATE
    family_steps = is_sufficient.idxmax(axis=1).where(is_sufficient.any(axis=1), BASELINE_BUDGETS[-1])
    is_insufficient_so_far = (baseline_rates < MIN_PASS_RATE).cumprod(axis=1)
    baseline_steps = (is_insufficient_so_far * baseline_rates.columns).max(axis=1).clip(lower=1)
    claims = [
        Claim(
            "Beyond the paper: esn-family is reliable after 20 steps",
            PASS_RATE_MEASURE,
            family_rates[20],
            at_least=MIN_PASS_RATE,
            scale=PASS_RATE_SCALE,
        ),
        Claim(
            f"Beyond the paper: esn-family adapts in at most half the steps of a tuned {baseline.NAME}",
            f"its steps to a pass rate of {MIN_PASS_RATE:.0%}, over the most with which the peer falls short",
            family_steps / baseline_steps,
            at_most=0.5,
        ),
    ]
    return mark_unpublished(claims)
