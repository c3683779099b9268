"""A comparison on the trajectory task, from the agents to the summary and the figures."""

import numpy as np
import pandas as pd
import pytest

from evaluation import experiment

pytestmark = pytest.mark.usefixtures("in_process")

AGENT_SOURCE = """
import numpy as np

class Constant:
    def __init__(self, observation_space, action_space, seed, value=0.0):
        self.action = np.full(2, float(value))

    def act(self, observation):
        return self.action

    def observe(self, feedback):
        pass
"""


@pytest.fixture
def options(tmp_path):
    path = tmp_path / "constant_agent.py"
    path.write_text(AGENT_SOURCE)
    agents = [f"{path}:Constant", f"{path}:Constant(value='nan', name='diverged')", "esn-gain"]
    env = {"washout": 30, "nudging": 60, "fade": 30, "closed": 60, "orientation": [10, 20], "turns": [50]}
    return {"task": "trajectory", "agents": agents, "seeds": 2, "env": env, "jobs": 1, "out": tmp_path}


def test_zero_output_has_nmse_one_and_nan_output_never_passes(options):
    results = experiment.run(**options)
    summary = results.summary.set_index("agent")
    assert not results.failures
    conditions = summary.loc["esn-gain", ["seed", "orientation"]].to_numpy().tolist()
    assert conditions == [[0, 10], [0, 20], [1, 10], [1, 20]]
    assert np.allclose(summary.loc["Constant", "closed_loop_nmse"], 1)
    assert np.isfinite(summary["closed_loop_nmse"]).all()
    assert not summary.loc["diverged", "passed"].any()
    assert results.log(agent="esn-gain", seed=0, orientation=10)["gains"].dropna().index.tolist() == [89, 238]


@pytest.mark.slow
def test_compare_writes_summary_and_figure_despite_nan_output(options, tmp_path):
    experiment.compare(**options)
    run_counts = pd.read_csv(tmp_path / "summary.csv")["agent"].value_counts().to_dict()
    assert run_counts == {"Constant": 4, "diverged": 4, "esn-gain": 4}
    assert (tmp_path / "figures" / "closed_loop_paths.png").exists()
