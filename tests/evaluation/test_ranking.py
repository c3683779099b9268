"""Rankings and scorecards when runs fail or when agents ran different seeds, conditions or scenarios."""

import numpy as np
import pandas as pd
import pytest

from evaluation import experiment
from evaluation.analysis.ranking import list_scenarios, rank_scenario
from evaluation.analysis.scorecard import OVERALL_COLUMN
from evaluation.cli import main
from evaluation.report.outputs import rebuild_outputs
from evaluation.report.terminal import print_table
from evaluation.results import load
from tests.evaluation.scripted_runs import RULES, disable_figures

pytestmark = pytest.mark.usefixtures("in_process")

TRAJECTORY_OPTIONS = {"washout": 2, "nudging": 60, "fade": 0, "closed": 60}
PARTIAL_REPLAY_SOURCE = """
import numpy as np

class Replay:
    "Replays the last period. If the curve starts in the upper half plane, it outputs zero or raises."
    def __init__(self, observation_space, action_space, seed, raises=False):
        self.positions, self.raises = [], raises
    def act(self, observation):
        self.positions.append(observation[:2])
        if self.positions[0][1] > 0:
            assert not self.raises
            return np.zeros(2)
        return self.positions[-60] if len(self.positions) >= 60 else np.zeros(2)
    def observe(self, feedback): ...
"""
FAILING_SOURCE = """
class Failing:
    def __init__(self, observation_space, action_space, seed, task, step=1):
        assert task.washout == 2 and step == 1
    def act(self, observation):
        return observation[:2]
    def observe(self, feedback): ...
"""


def test_failed_run_does_not_pass_and_removes_rank(project, capsys, monkeypatch):
    disable_figures(monkeypatch)
    (project / "partial_replay.py").write_text(PARTIAL_REPLAY_SOURCE)
    agents = ["partial_replay.py:Replay(raises=True)", "partial_replay.py:Replay"]
    env = TRAJECTORY_OPTIONS | {"orientation": [5, 25, 45, 65]}
    computed = experiment.run(task="trajectory", agents=agents, seeds=1, env=env)
    failure_count = len(computed.failures)
    assert 0 < failure_count < 4
    for results in (computed, load("results")):
        complete, incomplete = rank_scenario(results, "default").standings
        assert (complete.agent, complete.unranked_reason) == ("Replay", "")
        assert incomplete.unranked_reason == f"{failure_count} failed"
        for standing in (complete, incomplete):
            assert standing.estimates["pass_rate"].mean == 1 - failure_count / 4
    assert main(["report", "results"]) == 0
    assert "no rank" in capsys.readouterr().out


def test_ranking_uses_only_common_seeds_and_orientations(tmp_path):
    def run_and_rank(name, orientations):
        env = TRAJECTORY_OPTIONS | {"orientation": orientations}
        experiment.run(task="trajectory", agents=[f"replay(name={name!r})"], seeds=2, env=env, out=tmp_path)
        return rank_scenario(load(tmp_path), "default")

    run_and_rank("a", [0, 40, 80])
    disjoint = run_and_rank("b", [2.5, 22.5])
    assert not disjoint.ranked_standings
    assert np.isnan(disjoint.compute_difference(*disjoint.standings, 1).mean)
    overlapping = run_and_rank("b", [40])
    assert overlapping.compute_difference(*overlapping.ranked_standings, 1) == (0, 0, 0)
    assert "the 2 runs that every agent completed; 8 others are excluded" in overlapping.remarks[1]


@pytest.mark.parametrize("has_figures", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_scorecard_has_no_mean_if_whole_scenario_or_swept_value_fails(project, monkeypatch, has_figures):
    if not has_figures:
        disable_figures(monkeypatch)
    (project / "failing.py").write_text(FAILING_SOURCE)
    sweep = ["step=1,2", "env.washout=2,3", "env.closed=5,6"]
    env = {"orientation": 5, "nudging": 5, "fade": 0}
    experiment.compare(task="trajectory", agents=["failing.py:Failing"], sweep=sweep, seeds=1, env=env)
    assert pd.read_csv("results/scorecard.csv")[OVERALL_COLUMN].isna().all()
    assert set(pd.read_csv("results/summary.csv")["setting.step"]) == {1, 2}


def test_scorecard_has_no_mean_for_agent_missing_scenario(tmp_path, capsys):
    for index, scenario in enumerate(["=a", "b", "c", "d"]):
        agents = ["random", "oracle"] if index else ["random"]
        env = {"rules": RULES[:2], "block_length": 4 + 2 * index, "sequences": 1}
        experiment.run(agents=agents, scenario=scenario, env=env, seeds=1, out=tmp_path)
    results = rebuild_outputs([tmp_path])
    scorecard = pd.read_csv(tmp_path / "scorecard.csv", index_col="agent")
    logs = [run.log() for run in results.select(agent="random").runs]
    # Half of the images are positive, so accuracy equals balanced accuracy.
    expected = np.mean([(log["action"] == log["label"]).mean() for log in logs])
    assert scorecard.loc["random", OVERALL_COLUMN] == pytest.approx(expected)
    assert scorecard.loc["oracle", ["'=a", OVERALL_COLUMN]].isna().all()
    assert scorecard.loc["oracle", "b"] == 1
    figure_names = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert figure_names == {"task", "scorecard", "errors_per_block", "switch_accuracy"}
    print_table(results)
    assert "4 scenarios" in capsys.readouterr().out


def test_scenarios_of_suite_version_1_keep_their_order(tmp_path):
    for scenario in ("ambiguous", "custom", "default", "shuffled"):
        env = {"sequences": 1, "block_length": 1}
        experiment.run(agents=["random"], scenario=scenario, env=env, seeds=1, out=tmp_path)
    assert list_scenarios(load(tmp_path)) == ["default", "shuffled", "ambiguous", "custom"]
