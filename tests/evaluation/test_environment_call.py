"""The `gym.make` call in the terminal and the report reproduces the trials of a stored run."""

import html
import re

import gymnasium as gym
import numpy as np
import pytest

from evaluation import experiment
from evaluation.config import build_config
from evaluation.report.environment_call import format_environment_call
from evaluation.report.terminal import print_table
from tests.evaluation.scripted_runs import (
    BLOCK_ENDS,
    ORDERS,
    disable_figures,
    simulate_card_sorting,
    store_and_load,
)

pytestmark = pytest.mark.usefixtures("in_process")

SHORT_OPTIONS = {"sequences": 1, "block_length": 4}
CALL_PATTERN = r"env = gym.make.*\nenv.reset.*\)"


def assert_call_reproduces_trials(call, log):
    """Execute `call`, replay the actions of `log`, and compare the stimuli and rewards with `log`."""
    namespace = {"gym": gym}
    make_statement, reset_statement = call.strip().splitlines()
    exec(make_statement, namespace)
    _, info = eval(reset_statement, namespace)
    key = "factors" if "factors" in info else "target"
    stimuli = log.filter(like=key).to_numpy()
    actions = log["action"] if key == "factors" else log[["action_0", "action_1"]].to_numpy()
    for expected_stimulus, action, expected_reward in zip(stimuli, actions, log["reward"], strict=True):
        np.testing.assert_array_equal(info[key], expected_stimulus)
        _, reward, done, _, info = namespace["env"].step(action)
        assert reward == expected_reward
    assert done


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"block_length": 2}},
        {"env": SHORT_OPTIONS | {"rule_seed": 3}},
        pytest.param({"env": {"sequences": 1}, "suite": True}, marks=pytest.mark.slow),
        {"env": {"orientation": [50, 10], "nudging": 5, "fade": 2, "sizes": (0.8, 1)}, "task": "trajectory"},
    ],
)
def test_calls_in_terminal_and_report_reproduce_trials(tmp_path, capsys, monkeypatch, options):
    disable_figures(monkeypatch)
    results = experiment.compare(agents=["random"], seeds=1, first_seed=7, out=tmp_path, **options)
    print_table(results)
    (printed_call,) = re.findall(CALL_PATTERN, capsys.readouterr().out)
    reported_calls = re.findall(CALL_PATTERN, html.unescape((tmp_path / "report.html").read_text()))
    assert printed_call == reported_calls[0]
    runs = {run.scenario: run for run in results.runs}
    for call, run in zip(reported_calls, runs.values(), strict=True):
        assert_call_reproduces_trials(call, run.log())


@pytest.mark.parametrize(("order", "block_end"), list(zip(ORDERS, list(BLOCK_ENDS)[2:], strict=True)))
def test_call_reproduces_trials_of_every_design(tmp_path, order, block_end):
    log, metadata = simulate_card_sorting(1, ORDERS[order] | BLOCK_ENDS[block_end] | {"sequences": 2})
    results = store_and_load(tmp_path, (log, metadata))
    assert_call_reproduces_trials(format_environment_call(results, "default"), log)


def test_call_has_image_path_only_with_config(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "set.npz", images=images, parity=np.arange(40) % 2)
    env = SHORT_OPTIONS | {"images": str(tmp_path / "set.npz")}
    config = build_config(agents=["random"], env=env, seeds=1, out=tmp_path)
    results = experiment.run(config)
    assert_call_reproduces_trials(format_environment_call(results, "default", config), results.log())
    assert "images='YOUR_FILE'" in format_environment_call(results, "default")


def test_call_reproduces_trials_of_user_order(project):
    (project / "cycle_order.py").write_text(
        "from wcst_env import Graph\nloop = Graph([[1], [2], [0]], ['on'])"
    )
    results = experiment.run(agents=["random"], env=SHORT_OPTIONS | {"order": "cycle_order.py:loop"}, seeds=1)
    assert_call_reproduces_trials(format_environment_call(results, results.runs[0].scenario), results.log())
