"""The shortcut baselines that accompany a ranking."""

import pandas as pd
import pytest

from agents.baselines.replay import Replay
from evaluation import experiment
from evaluation.analysis import shortcuts
from evaluation.report.rankings import get_report_rankings
from evaluation.report.terminal import print_table
from tests.evaluation.scripted_runs import disable_figures

pytestmark = pytest.mark.usefixtures("in_process")


def test_outputs_show_shortcuts_of_paper_design(tmp_path, capsys, monkeypatch):
    disable_figures(monkeypatch)
    env = {"sequences": 4, "block_length": 200, "observation": "factors"}
    results = experiment.compare(agents=["random"], seeds=2, env=env, out=tmp_path)
    (ranking,) = get_report_rankings(results)
    errors = {
        standing.agent: standing.estimates["errors_per_block"].mean
        for standing in (*ranking.standings, *ranking.shortcuts)
    }
    assert errors[shortcuts.WITHOUT_REWARDS] < 20 < errors["random"]
    assert (errors[shortcuts.COUNTING], errors[shortcuts.WITHOUT_SHORTCUTS]) == (0, 1)
    print_table(results)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "(ignores" in text
        assert "these rules" in text
    assert set(results.summary["agent"]) == {"random"}


@pytest.mark.parametrize(
    ("options", "expected_pass_rate"),
    [
        pytest.param({}, 1, marks=pytest.mark.slow),
        pytest.param({"turns": (50,)}, 1, marks=pytest.mark.slow),
        pytest.param({"noise": 0.01}, 1, marks=pytest.mark.slow),
        pytest.param({"sides": 4}, 1, marks=pytest.mark.slow),
        pytest.param({"lissajous": (1, 2)}, 1, marks=pytest.mark.slow),
        ({"sizes": (0.7, 1.3), "speeds": (0.8, 1.2)}, 1),
        ({"washout": 10, "nudging": 10, "fade": 0}, 0),
        pytest.param({"closed": 6_000}, 1, marks=pytest.mark.slow),
    ],
)
def test_replay_baseline_matches_replay_agent(tmp_path, options, expected_pass_rate):
    """Replay passes if it observes whole periods, and fails if it does not."""
    env = {"orientation": (2.5, 62.5)} | options
    results = experiment.run(task="trajectory", agents=["random", "replay"], seeds=1, env=env, out=tmp_path)
    (baseline,) = get_report_rankings(results.select(agent="random"))[0].shortcuts
    (ranking,) = get_report_rankings(results.select(agent="replay"))
    assert not ranking.shortcuts
    pd.testing.assert_frame_equal(baseline.scores, ranking.standings[0].scores, check_exact=True)
    assert baseline.estimates["pass_rate"].mean == expected_pass_rate


def test_replay_baseline_is_split_into_batches(tmp_path, monkeypatch):
    env = {"washout": 0, "nudging": 5, "fade": 0, "closed": 3, "orientation": (10, 50)}
    results = experiment.run(task="trajectory", agents=["random"], seeds=3, env=env, out=tmp_path)
    monkeypatch.setattr(Replay, "cpu_batch", 4)
    monkeypatch.setattr("wcst_env.common.env_base.MAX_ENVS", 4)
    (ranking,) = get_report_rankings(results)
    assert list(ranking.shortcuts[0].scores.index) == [0, 1, 2]


def test_agent_named_replay_does_not_hide_shortcuts(tmp_path):
    env = {"sequences": 1, "block_length": 4}
    results = experiment.run(agents=["random(name='replay')"], seeds=1, env=env, out=tmp_path)
    assert len(get_report_rankings(results)[0].shortcuts) == 3
