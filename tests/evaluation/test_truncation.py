"""A run that ends before its task does is marked, and its agent has no score."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from evaluation import experiment
from evaluation.analysis import ranking
from evaluation.analysis.scorecard import build_scorecard
from evaluation.figures import style, trajectory, wcst_curves
from evaluation.report.rankings import get_report_rankings
from evaluation.report.terminal import print_table
from evaluation.storage.metadata import Participant
from tests.evaluation.scripted_runs import (
    BLOCK_ENDS,
    ORDERS,
    disable_figures,
    simulate_card_sorting,
    simulate_trajectory,
    store_and_load,
)

pytestmark = pytest.mark.usefixtures("in_process")

WRAPPER_SOURCE = """
import gymnasium as gym

class ThreeErrors(gym.Wrapper):
    error_count = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.error_count = 0 if reward else self.error_count + 1
        return observation, reward, terminated or self.error_count == 3, truncated, info
"""
CARD_SORTING_OPTIONS = {"rules": ["cube", "red wall"], "sequences": 3, "block_length": 40}
TRAJECTORY_OPTIONS = {"washout": 2, "nudging": 60, "fade": 0, "closed": 60}


def test_agent_truncated_by_wrapper_has_no_rank_or_score(project, capsys):
    (project / "stopping.py").write_text(WRAPPER_SOURCE)
    results = experiment.run(
        agents=["random", "oracle"], wrapper="stopping.py:ThreeErrors", env=CARD_SORTING_OPTIONS, seeds=2
    )
    table = ranking.table(results).set_index("agent")
    assert table.loc["oracle", ["rank", "errors_per_block"]].tolist() == [1, 0]
    assert table.loc["random", ["rank", "errors_per_block"]].isna().all()
    assert table.loc["random", "unranked_reason"] == "2 truncated"
    assert results.summary["truncated"].equals(results.summary["agent"] == "random")
    assert results.summary.query("truncated")["accuracy"].isna().all()
    assert results.summary.query("truncated")["images"].sum() == len(results.select(agent="random").trials())
    assert ranking.differences(results).empty
    print_table(results)
    assert "truncated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("task", "options", "step_limit", "is_truncated"),
    [
        ("wcst", CARD_SORTING_OPTIONS, 41, True),
        ("wcst", CARD_SORTING_OPTIONS, 240, False),
        ("trajectory", TRAJECTORY_OPTIONS | {"orientation": 10}, 63, True),
    ],
)
def test_time_limit_truncates_only_before_task_end(tmp_path, task, options, step_limit, is_truncated):
    wrapper = f"gymnasium.wrappers:TimeLimit(max_episode_steps={step_limit})"
    execute = experiment.compare if is_truncated else experiment.run
    results = execute(task=task, agents=["random"], wrapper=wrapper, env=options, seeds=1, out=tmp_path)
    assert results.runs[0].is_truncated == is_truncated
    assert results.scores.isna().all(axis=None) == is_truncated
    if is_truncated:
        assert "no rank: 1 truncated" in (tmp_path / "report.html").read_text()
        assert [path.name for path in tmp_path.glob("figures/*.png")] == ["task.png"]
        assert pd.read_csv(tmp_path / "summary.csv")["truncated"].all()


@pytest.mark.slow
def test_truncated_agent_has_no_value_in_suite_scorecard(project, capsys, monkeypatch):
    disable_figures(monkeypatch)
    (project / "stopping.py").write_text(WRAPPER_SOURCE)
    options = {"suite": True, "env": {"sequences": 1, "observation": "factors"}, "seeds": 1}
    results = experiment.compare(agents=["random", "oracle"], wrapper="stopping.py:ThreeErrors", **options)
    scorecard = pd.read_csv("results/scorecard.csv", index_col="agent")
    assert scorecard["truncated"].to_dict() == {"oracle": False, "random": True}
    assert scorecard.loc["oracle", "mean over scenarios"] == 1
    assert scorecard.loc["random"].filter(regex="v2-|mean over").isna().all()
    print_table(results)
    assert "no rank: truncated" in capsys.readouterr().out


def detect_truncation(directory, log, metadata, row_counts):
    """Return `is_truncated` of each prefix of `log`, stored as in 0.6.0 with no `wrapper_truncated`."""
    metadata = replace(metadata, wrapper="limit.py:Limit")
    return [store_and_load(directory, (log[:count], metadata)).runs[0].is_truncated for count in row_counts]


@pytest.mark.parametrize("block_end", BLOCK_ENDS)
@pytest.mark.parametrize(("order", "sequence_count"), [*((name, 1) for name in ORDERS), ("markov", 3)])
def test_truncation_is_detected_in_old_card_sorting_logs(tmp_path, order, sequence_count, block_end):
    log, metadata = simulate_card_sorting(
        3, ORDERS[order] | BLOCK_ENDS[block_end] | {"sequences": sequence_count}
    )
    last_block_start = (log["block"] < log["block"].max()).sum()
    row_counts = [1, last_block_start, len(log) - 1, len(log)]
    assert detect_truncation(tmp_path, log, metadata, row_counts) == [True, True, True, False]


def test_truncation_is_detected_in_old_trajectory_logs(tmp_path):
    log, metadata = simulate_trajectory(0, TRAJECTORY_OPTIONS | {"turns": [30], "test_each": True})
    assert detect_truncation(tmp_path, log, metadata, [len(log) - 1, len(log)]) == [True, False]


@pytest.mark.parametrize("task", ["wcst", "trajectory"])
@pytest.mark.parametrize(
    "cause", [{"wrapper": "limit.py:Limit"}, {"participant": Participant("a", stopped_early=True)}]
)
def test_one_truncated_seed_removes_all_scores_of_agent(tmp_path, task, cause):
    runs = []
    # A participant's runs are pooled only with other human runs.
    shared = {"participant": Participant("a", stopped_early=False)} if "participant" in cause else {}
    for seed in range(3):
        log, metadata = (
            simulate_card_sorting(seed, CARD_SORTING_OPTIONS)
            if task == "wcst"
            else simulate_trajectory(seed, TRAJECTORY_OPTIONS)
        )
        for agent in ("complete", "stopped"):
            is_stopped = (agent, seed) == ("stopped", 2)
            changes = {"agent": agent} | shared | (cause if is_stopped else {})
            runs.append((log[:-5] if is_stopped else log, replace(metadata, **changes)))
    results = store_and_load(tmp_path, *runs)
    assert results.scores.xs("stopped", level="agent").isna().all(axis=None)
    assert results.scores.xs("complete", level="agent").iloc[:, 0].notna().all()
    (scenario_ranking,) = rankings = get_report_rankings(results)
    assert [standing.agent for standing in scenario_ranking.ranked_standings] == ["complete"]
    assert all(np.isnan(estimate.mean) for estimate in scenario_ranking.standings[1].estimates.values())
    assert build_scorecard(results, rankings).to_frame().loc["stopped"].isna().all()

    if task == "wcst":
        panels = style.create_panels(1, 2)[1][0]
        wcst_curves.by_sequence(panels[0], results, "errors_per_block")
        wcst_curves.switch_accuracy(panels[1], results)
    else:
        figures = (
            trajectory.plot_error_by_orientation(results.summary),
            trajectory.plot_error_over_time(results),
        )
        panels = [figure.axes[0] for figure in figures]
    for panel in panels:
        assert {line.get_label() for line in panel.lines} & {"complete", "stopped"} == {"complete"}
