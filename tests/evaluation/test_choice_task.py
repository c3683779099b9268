"""Comparisons on the choice task: its configuration, runs, measures and figures."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from evaluation import experiment
from evaluation.analysis.shortcuts import simulate_choice_observer
from evaluation.commands.check_agent import find_problems
from evaluation.commands.compare_arguments import parse_arguments
from evaluation.config import build_config, format_toml
from evaluation.figures import wcst_curves
from evaluation.measures import choice, wcst
from tests.evaluation.measure_oracle import compute_expected_summary
from tests.evaluation.scripted_runs import BLOCK_ENDS, ORDERS, simulate_card_sorting, store_and_load
from wcst_env import DEFAULT_RULES, InputError

SHORT_DESIGN = {"sequences": 1, "block_length": 4}


@pytest.mark.parametrize(
    ("card_count", "order", "block_end"),
    [(2, "markov", "criterion"), (3, "torus", "chance"), (4, "torus", "length")],
)
def test_measures_match_oracle(tmp_path, card_count, order, block_end):
    options = ORDERS[order] | BLOCK_ENDS[block_end] | {"sequences": 4, "card_count": card_count}
    log, metadata = simulate_card_sorting(0, options)
    summary = store_and_load(tmp_path, (log, metadata)).summary
    expected = pd.DataFrame(compute_expected_summary(log, metadata.to_json()))
    expected = expected.drop(columns="balanced_accuracy")
    assert expected["perseverative_errors"].any()
    assert "balanced_accuracy" not in summary
    assert order != "torus" or set(expected) == set(choice.MEASURES)
    pd.testing.assert_frame_equal(summary[expected.columns], expected, check_dtype=False)


@pytest.mark.parametrize("accuracy", [1 / 2, 1 / 4, 0.9])
def test_chance_images_to_criterion_matches_enumeration(accuracy):
    def compute_expectation(length):
        answers = np.array(list(product([False, True], repeat=length)))
        probabilities = np.where(answers, accuracy, 1 - accuracy).prod(axis=1)
        return probabilities @ [wcst.count_images_to_criterion(row) for row in answers]

    expected = np.mean([compute_expectation(10), compute_expectation(12)])
    assert wcst.compute_chance_images_to_criterion(np.array([10, 12]), accuracy) == pytest.approx(
        expected, 1e-12
    )


@pytest.mark.parametrize(("card_count", "low", "high"), [(2, 0.85, 1), (3, 0.28, 0.39), (4, 0.2, 0.3)])
def test_chance_line_and_shortcut_follow_card_count(tmp_path, card_count, low, high):
    options = {"rules": DEFAULT_RULES, "card_count": card_count, "sequences": 1, "block_length": 50}
    results = store_and_load(tmp_path, simulate_card_sorting(0, options))
    axes = Figure().subplots()
    wcst_curves.switch_accuracy(axes, results)
    assert [line.get_ydata()[0] for line in axes.lines if line.get_label() == "chance"] == [1 / card_count]
    (observer,) = simulate_choice_observer(results.runs)
    assert low < observer.columns()["correct"].mean() < high


def test_arguments_and_toml_give_same_config(tmp_path):
    config = parse_arguments(["--task", "choice", "--preset", "quick", "--env.card-count", "4"])
    assert config.env.card_count == 4
    (tmp_path / "config.toml").write_text(format_toml(config))
    assert build_config(tmp_path / "config.toml").env == config.env


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--suite"], "The choice task has no suite"), (["--env.sampling", "independent"], "'sampling'")],
)
def test_inapplicable_option_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        parse_arguments(["--task", "choice", *arguments])


def test_record_and_intervention_reach_adapted_agent(project, in_process):
    (project / "lesion.py").write_text("def fix_context(agent, info):\n    agent.set_context([0.25] * 32)\n")
    options = {"record": ["answer_context"], "intervention": "lesion.py:fix_context"}
    (run,) = experiment.run(task="choice", agents=["winn"], seeds=1, env=SHORT_DESIGN, **options).runs
    np.testing.assert_array_equal(np.stack(run.log()["answer_context"]), np.full((48, 32), 0.25))


def test_runner_passes_own_action_behind_wrapper(project, in_process):
    (project / "shifted.py").write_text(
        "import gymnasium as gym\n"
        "class Shift(gym.ActionWrapper):\n"
        "    def action(self, action): return action + 1\n"
        "class FirstCard:\n"
        "    chooses_card = True\n"
        "    def __init__(self, observation_space, action_space, seed): pass\n"
        "    def act(self, observation): return 0\n"
        "    def observe(self, feedback): self.action = feedback.action\n"
        "    def diagnostics(self): return {'executed': self.action}\n"
    )
    options = {"agents": ["shifted.py:FirstCard"], "wrapper": "shifted.py:Shift", "env": SHORT_DESIGN}
    (run,) = experiment.run(task="choice", seeds=1, **options).runs
    assert (set(run.log()["executed"]), set(run.log()["action"])) == ({0}, {1})


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["winn-rnn-fw", "winn-recall", "hmm", "ppo"])
def test_check_agent_passes_batches_and_checkpoints(project, agent):
    assert find_problems(agent, "choice", env={"block_length": 5}) == []


@pytest.mark.slow
def test_comparison_writes_report(project):
    options = {"agents": ["hmm", "random"], "env": {"sequences": 1, "block_length": 30}}
    results = experiment.compare(task="choice", seeds=1, sweep=["env.card_count=3,4"], **options)
    accuracy = results.summary.groupby("agent")["accuracy"].mean()
    assert accuracy["hmm"] > 0.7 > 0.4 > accuracy["random"]
    page = (project / "results" / "report.html").read_text()
    assert all(
        text in page for text in ("WCST3DShapesChoice-v0", "Trials to criterion", "ignores the rewards")
    )
