"""The ReservoirPy baseline, its tuning, and the claims that compare it with `esn-family`."""

import numpy as np
import pandas as pd
import pytest

from evaluation import experiment
from evaluation.studies import reservoirpy_baseline as baseline
from evaluation.studies import trajectory_efficiency
from trajectory_env import Options


@pytest.mark.usefixtures("in_process")
def test_reservoirpy_baseline_matches_esn_rls(tmp_path):
    pytest.importorskip("reservoirpy")
    phases = {"washout": 30, "nudging": 60, "fade": 30, "closed": 60}
    orientations = [12.5, 60]
    results = experiment.run(
        task="trajectory",
        agents=["esn-rls(prior=0.002, discount=0.99, leak=0.4)"],
        seeds=1,
        env=phases | {"orientation": orientations},
        device="cpu",
        out=tmp_path,
    )
    settings = baseline.ReservoirPySettings(alpha=0.002, forgetting=0.99, leak=0.4)
    baseline_errors = [
        baseline.measure_closed_loop_nmse(settings, target, Options(**phases))
        for target in baseline.generate_targets([0], orientations)
    ]
    assert np.allclose(results.summary["closed_loop_nmse"], baseline_errors, rtol=1e-3)


def test_tuning_selects_the_accurate_candidate():
    pytest.importorskip("reservoirpy")
    schedule = Options(washout=60, nudging=60, fade=0, closed=120)
    over_regularised, accurate = (
        trajectory_efficiency.BaselineCandidate(baseline.ReservoirPySettings(alpha), schedule)
        for alpha in (100.0, 1e-3)
    )
    targets = baseline.generate_targets([1000], [10, 20, 30])
    assert trajectory_efficiency.select_best_candidate([over_regularised, accurate], targets) == accurate


def test_every_candidate_uses_the_whole_budget():
    schedules = [candidate.schedule for candidate in trajectory_efficiency.list_candidates(50)]
    assert {schedule.washout + schedule.nudging + schedule.fade for schedule in schedules} == {50}


@pytest.mark.parametrize(
    ("family_passes", "baseline_passes", "expected"),
    [
        ([False, True], [False, False, True], 20 / 80),
        ([True, True], [False, True, False], 10 / 50),
        ([False, False], [False, False, False], 90 / 90),
        ([False, True], [True, True, True], 20 / 1),
    ],
)
def test_step_ratio_favours_the_baseline(family_passes, baseline_passes, expected):
    table = pd.concat(
        [
            pd.DataFrame({"agent": "esn-family", "seed": 0, "steps": [10, 20], "passed": family_passes}),
            pd.DataFrame(
                {"agent": baseline.NAME, "seed": 0, "steps": [50, 80, 90], "passed": baseline_passes}
            ),
        ]
    )
    pass_rate_claim, ratio_claim = trajectory_efficiency.build_claims(table)
    assert list(pass_rate_claim.samples) == [family_passes[1]]
    assert list(ratio_claim.samples) == [expected]
