"""The study of the gain readout."""

import numpy as np
import pandas as pd
import pytest

from evaluation.studies import trajectory
from evaluation.studies.claims import StudyOptions


def create_gains(harmonics):
    """Return noisy gains at 72 orientations, with a sine and a cosine for each of `harmonics`."""
    phases = np.outer(np.radians(np.arange(0, 360, 5)), harmonics)
    return np.hstack([np.cos(phases), np.sin(phases)]) + np.random.default_rng(0).normal(3, 0.02, (72, 1))


@pytest.mark.parametrize(
    ("harmonics", "expected"), [((3,), 120), ((3, 6), 120), ((4, 8), 90), ((6,), 60), ((3, 1), 360)]
)
def test_symmetry_angle_matches_synthetic_harmonics(harmonics, expected):
    assert trajectory.find_symmetry_angle(create_gains(harmonics)) == expected


@pytest.mark.parametrize(
    ("triangle_harmonic", "square_harmonic", "expected"),
    [
        (3, 4, ["reproduced", "reproduced", "holds", "holds"]),
        (6, 8, ["reproduced", "not reproduced", "holds", "does not hold"]),
        (4, 3, ["not reproduced", "not reproduced", "does not hold", "does not hold"]),
    ],
)
def test_symmetry_verdicts_match_synthetic_harmonics(triangle_harmonic, square_harmonic, expected):
    def create_table(harmonic):
        return pd.concat(dict.fromkeys((0, 1), pd.DataFrame(create_gains([harmonic]))), names=["seed"])

    claims = trajectory.build_symmetry_claims(create_table(triangle_harmonic), create_table(square_harmonic))
    assert [claim.verdict for claim in claims] == expected


def test_accuracy_claims_select_runs_by_agent_and_scenario(assert_claims):
    errors = {
        ("esn-gain", "triangle"): [0.001, 0.002, 0.004, 0.005],
        ("esn-gain", "turn"): [1, 1, 1, 1],
        ("esn-frozen", "triangle"): [0, 1, 1, 1],
        ("esn-family", "turn"): [0, 0, 1, 1],
        ("esn-family", "long"): [0, 0, 0, 1],
    }
    summary = pd.concat(
        pd.DataFrame({"agent": agent, "scenario": scenario, "seed": 0, "closed_loop_nmse": values})
        for (agent, scenario), values in errors.items()
    )
    claims = trajectory.build_accuracy_claims(summary.assign(passed=summary["closed_loop_nmse"] < 0.01))
    expected = [
        (1, 0.99, None),
        (0.003, None, 0.0015),
        (0.25, None, 0.25),
        (0.5, 0.95, None),
        (0.75, 0.95, None),
    ]
    assert_claims(claims, expected)
    assert [claim.published for claim in claims] == [True, True, False, False, False]


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_quick_study_finds_symmetries_and_writes_figures(tmp_path):
    claims = trajectory.run_study(
        StudyOptions(tmp_path, seed_count=1, device="cpu", worker_count=1, quick=True)
    )
    assert [claim.estimate.mean for claim in claims if "recur" in claim.statement] == [120, 90]
    file_names = {path.name for path in (tmp_path / "figures").iterdir()}
    assert {"trajectory.png", "trajectory_controls.pdf", "trajectory_adaptation.gif"} <= file_names
