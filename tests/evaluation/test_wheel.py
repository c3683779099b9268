"""The built wheel, as a user installs it."""

import os
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

SB3_SCRIPT = """
import sys, gymnasium as gym, stable_baselines3 as sb3
sb3.A2C("CnnPolicy", gym.make("wcst_env:WCST3DShapes-v0"), device="cpu").learn(10)
assert sys.modules["wcst_env"].__file__.startswith(sys.argv[1])
"""


@pytest.mark.slow
def test_wheel_holds_only_project_packages(installed):
    (wheel,) = installed.parent.glob("*.whl")
    assert wheel.stat().st_size < 20e6
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "agents",
        "evaluation",
        "trajectory_env",
        "wcst_env",
        "context_inference",
    }


@pytest.mark.slow
def test_wheel_runs_in_project_with_packages_of_same_names(installed, tmp_path):
    project = tmp_path / "project"
    for package in ("agents", "evaluation"):
        (project / package).mkdir(parents=True)
        (project / package / "__init__.py").write_text("raise SystemExit('the project shadowed the package')")
    options = {
        "cwd": project,
        "env": os.environ | {"PYTHONPATH": str(installed), "CXX": "missing", "CC": "missing"},
        "check": True,
    }
    size_arguments = ["--seeds", "1", "--env.block-length", "2"]
    subprocess.run([installed / "bin" / "wcst", "compare", "--preset", "quick", *size_arguments], **options)
    assert pd.read_csv(project / "results" / "summary.csv")["agent"].nunique() == 5
    assert (project / "results" / "report.html").exists()
    subprocess.run([sys.executable, "-c", SB3_SCRIPT, installed], **options)
