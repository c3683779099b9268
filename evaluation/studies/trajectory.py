"""The echo state network with a gain readout (Figure 1), its controls, and the `turn` and `long` tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from evaluation import experiment
from evaluation.figures import style
from evaluation.figures.trajectory import plot_error_by_orientation
from evaluation.results import Results, StoredRun
from evaluation.studies import trajectory_figure
from evaluation.studies.claims import Claim, StudyOptions, create_proportion_scale
from evaluation.tasks.trajectory import RESERVOIR_AGENTS, UNSEEN_ORIENTATIONS
from trajectory_env import PASS_THRESHOLD, Options

SCENARIO_OPTIONS: dict[str, dict[str, Any]] = {
    "triangle": {},
    "turn": {"turns": (50,)},
    "long": {"closed": 6_000},
    "square": {"sides": 4, "lissajous": (), "points": ()},
}
"""Each scenario's overrides of the default environment options."""
MAX_MISMATCH = 0.05
"""The value of `compute_mismatch` below which the gains of two orientations count as equal."""
PASS_RATE_MEASURE = f"share of unseen orientations with a closed-loop NMSE under {PASS_THRESHOLD}"
PASS_RATE_SCALE = create_proportion_scale(len(UNSEEN_ORIENTATIONS))


def run_study(options: StudyOptions) -> list[Claim]:
    """Run the reservoir agents, and write `trajectory.csv`, `trajectory_gains.csv`, figures and a GIF."""

    def run_scenario(scenario: str, agents: Sequence[str], orientation: float | Sequence[float]) -> Results:
        return run_agents(options, scenario, agents, orientation=orientation, **SCENARIO_OPTIONS[scenario])

    orientations = select_test_orientations(options)
    triangle = run_scenario("triangle", RESERVOIR_AGENTS, orientations)
    summaries = [triangle.summary]
    if not options.quick:  # PPO's runs cannot be batched, so it runs one orientation
        summaries.append(run_scenario("triangle", ["ppo"], UNSEEN_ORIENTATIONS[4]).summary)
    for scenario in ("turn", "long"):
        summaries.append(run_scenario(scenario, RESERVOIR_AGENTS[:2], orientations).summary)
    summary = pd.concat(summaries, ignore_index=True)
    full_circle = np.arange(2.5, 360, 30 if options.quick else 5).tolist()
    gains = {
        curve: _collect_final_gains(run_scenario(curve, ["esn-gain"], full_circle))
        for curve in ("triangle", "square")
    }
    summary.to_csv(options.output_directory / "trajectory.csv", index=False)
    pd.concat(gains, names=["curve"]).to_csv(options.output_directory / "trajectory_gains.csv")

    directory = options.figure_directory
    log = triangle.log(agent="esn-gain", seed=0, orientation=orientations[1])
    gain_summary = triangle.summary[triangle.summary["agent"] == "esn-gain"]
    figure = trajectory_figure.plot_figure(log, Options(), gains["triangle"].loc[0], gain_summary)
    style.save_figure(figure, directory, "trajectory")
    controls_figure = plot_error_by_orientation(summary[summary["scenario"] == "triangle"])
    style.save_figure(controls_figure, directory, "trajectory_controls")
    frame_count = 4 if options.quick else 160
    trajectory_figure.save_animation(log, Options(), directory / "trajectory_adaptation.gif", frame_count)
    return [*build_accuracy_claims(summary), *build_symmetry_claims(gains["triangle"], gains["square"])]


def select_test_orientations(options: StudyOptions) -> Sequence[float]:
    """Return the unseen orientations in degrees: all of them, or every twelfth under `options.quick`."""
    return UNSEEN_ORIENTATIONS[::12] if options.quick else UNSEEN_ORIENTATIONS


def run_agents(options: StudyOptions, scenario: str, agents: Sequence[str], **env: Any) -> Results:
    """Run `agents` on the trajectory task with the options `env`, and raise RuntimeError if a run fails.

    The runs are stored in the subdirectory `trajectory`, because a report covers only one task.
    """
    return experiment.run(
        task="trajectory",
        scenario=scenario,
        agents=agents,
        env=env,
        seeds=options.seed_count,
        device=options.device,
        jobs=options.worker_count,
        out=options.output_directory / "trajectory",
    ).whole()


def _collect_final_gains(results: Results) -> pd.DataFrame:
    """Return each run's last logged gains as columns `gain_0`, ..., indexed by seed and orientation."""

    def read_final_gains(run: StoredRun) -> pd.DataFrame:
        return pd.DataFrame([run.log(["gains"])["gains"].iloc[-1]]).add_prefix("gain_")

    table = results.collect(read_final_gains)
    return table.set_index(["seed", "orientation"]).filter(like="gain_").sort_index()


def compute_mismatch(gains: np.ndarray) -> pd.Series:
    """Return, by rotation d in degrees, the mean of |g(a + d) - g(a)|^2 over a, divided by its mean over d.

    `gains` has a row g(a) for each of evenly spaced angles a. A mismatch of 0 means equal gains, and 1 means
    unrelated gains.
    """
    shifts = np.arange(len(gains))
    distances = np.array([((np.roll(gains, -shift, axis=0) - gains) ** 2).sum() for shift in shifts])
    return pd.Series(distances / distances.mean(), index=shifts * 360 / len(gains))


def find_symmetry_angle(gains: np.ndarray) -> float:
    """Return the smallest rotation at which the mismatch has a local minimum under `MAX_MISMATCH`, or 360."""
    mismatch = compute_mismatch(gains)
    is_local_minimum = (mismatch < mismatch.shift(1)) & (mismatch <= mismatch.shift(-1))
    is_symmetry = is_local_minimum & (mismatch < MAX_MISMATCH)
    return float(is_symmetry.idxmax()) if is_symmetry.any() else 360.0


def build_symmetry_claims(triangle_gains: pd.DataFrame, square_gains: pd.DataFrame) -> list[Claim]:
    """Return the claims that the final gains, indexed by seed and orientation, have each curve's symmetry."""
    claims = []
    for gains, curve, angle in ((triangle_gains, "triangle", 120), (square_gains, "square", 90)):
        gains_by_seed = [rows.to_numpy() for _, rows in gains.groupby("seed")]
        claims += [
            Claim(
                f"The gains have the {curve}'s {angle}-degree symmetry",
                f"mean squared change of the gains under a turn of {angle} degrees, over that under any turn",
                [compute_mismatch(seed_gains)[angle] for seed_gains in gains_by_seed],
                at_most=MAX_MISMATCH,
                published=curve == "triangle",
            ),
            Claim(
                f"The gains of a {curve} recur no sooner than after {angle} degrees",
                f"smallest turn at which that ratio has a local minimum under {MAX_MISMATCH}",
                [find_symmetry_angle(seed_gains) for seed_gains in gains_by_seed],
                at_least=angle,
                at_most=angle,
                published=curve == "triangle",
            ),
        ]
    return claims


def build_accuracy_claims(summary: pd.DataFrame) -> list[Claim]:
    """Return the claims on closed-loop accuracy, from the `summary` of all scenarios."""

    def group_runs_by_seed(agent: str, scenario: str = "triangle") -> DataFrameGroupBy:
        return summary[(summary["agent"] == agent) & (summary["scenario"] == scenario)].groupby("seed")

    def compute_pass_rates(agent: str, scenario: str = "triangle") -> pd.Series:
        return group_runs_by_seed(agent, scenario)["passed"].mean()

    return [
        Claim(
            "The gain readout traces unseen triangles on its own",
            PASS_RATE_MEASURE,
            compute_pass_rates("esn-gain"),
            at_least=0.99,
            scale=PASS_RATE_SCALE,
        ),
        Claim(
            "It traces them accurately",
            "median closed-loop NMSE",
            group_runs_by_seed("esn-gain")["closed_loop_nmse"].median(),
            at_most=1.5e-3,
        ),
        Claim(
            "Control: a readout that does not adapt fails",
            PASS_RATE_MEASURE,
            compute_pass_rates("esn-frozen"),
            at_most=0.25,
            scale=PASS_RATE_SCALE,
            published=False,
        ),
        Claim(
            "Beyond the paper: esn-family follows an unannounced turn",
            PASS_RATE_MEASURE,
            compute_pass_rates("esn-family", "turn"),
            at_least=0.95,
            scale=PASS_RATE_SCALE,
            published=False,
        ),
        Claim(
            "Beyond the paper: esn-family holds its phase for 100 closed periods",
            PASS_RATE_MEASURE,
            compute_pass_rates("esn-family", "long"),
            at_least=0.95,
            scale=PASS_RATE_SCALE,
            published=False,
        ),
    ]
