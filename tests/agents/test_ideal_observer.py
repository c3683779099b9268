"""The ideal observer, against exact inference where that is possible."""

from itertools import permutations, product
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest

import agents
from agents.ideal.design import TaskDesign
from agents.ideal.observer import NO_LABEL, ObservedTrials, Observer
from tests.agents.rollouts import run_episode
from tests.helpers import take_trial_rows
from wcst_env import Options
from wcst_env.graphs import make_grid
from wcst_env.options import describe_task
from wcst_env.rules import SIMPLE_RULES
from wcst_env.schedule import Schedule

RULES = ["red wall", "blue wall", "cube", "sphere"]
NO_SHORTCUTS = {"rules": RULES, "sampling": "independent", "block_end": "chance", "block_length": 25}


class MarkovModel(NamedTuple):
    """A Markov chain over blocks whose states hold all relevant history."""

    state_rules: np.ndarray
    initial_weights: np.ndarray
    transitions: np.ndarray


def sample_episode(seed=0, **options):
    """Return the trials of one episode as a structured array, and the task's design."""
    schedule = Schedule(Options(**options))
    rows = take_trial_rows(schedule, seed, 2 * schedule.options.blocks * schedule.options.block_length + 2000)
    design = TaskDesign.from_options(vars(schedule.options), describe_task(schedule.options))
    return rows[~rows["final"]], design


def predict_labels(rows, design, **shortcuts):
    nodes = rows["node"] if design.graph else np.zeros_like(rows["block"])
    previous_labels = np.append(NO_LABEL, rows["rewarded"][:-1])
    trials = ObservedTrials(rows["factors"], previous_labels, rows["block"], rows["rule"], nodes)
    return Observer(design, **shortcuts).predict_labels(trials)


def compute_errors_per_block(options, first_block=0, **shortcuts):
    rows, design = sample_episode(**options)
    is_wrong = predict_labels(rows, design, **shortcuts) != rows["label"]
    return np.bincount(rows["block"], is_wrong)[first_block:].mean()


def count_exact_inference_errors(rows, design, model):
    """Return the number of errors that the forward algorithm on `model` makes in `rows`."""
    hazard = 1 / design.options.block_length
    noise_rate = design.options.false_feedback
    base_rates = design.base_rates[model.state_rules]
    trial_transitions = (1 - hazard) * np.eye(len(model.state_rules)) + hazard * model.transitions
    belief = model.initial_weights / model.initial_weights.sum()
    error_count = 0
    for labels, row in zip(design.evaluate_rules(rows["factors"])[:, model.state_rules], rows, strict=True):
        if design.options.sampling == "balanced":
            belief = belief / np.where(labels, base_rates, 1 - base_rates)
        error_count += (belief @ labels > belief.sum() / 2) != row["label"]
        belief = belief * np.where(labels == row["rewarded"], 1 - noise_rate, noise_rate) @ trial_transitions
        belief /= belief.sum()
    return error_count


def build_order_model(order):
    """Return the environment's options for `order`, and its exact `MarkovModel`."""
    if order == "markov":
        matrix = np.array([[0, 0.8, 0.1, 0.1], [0.1, 0.2, 0.7, 0], [0.5, 0, 0, 0.5], [1, 0, 0, 0]])
        return {"transitions": matrix}, MarkovModel(np.arange(4), np.ones(4), matrix)

    def is_successor(state, next_state):
        (sequence, position), (next_sequence, next_position) = state, next_state
        if position < 3 or order == "fixed":
            return next_state == (sequence, (position + 1) % 4)
        return next_position == 0 and next_sequence[0] != sequence[3]

    states = list(product(permutations(range(4)), range(4)))
    matrix = np.array([[is_successor(state, next_state) for next_state in states] for state in states], float)
    state_rules, is_initial = np.array(
        [[sequence[position], position == 0] for sequence, position in states]
    ).T
    return {"order": order}, MarkovModel(state_rules, is_initial, matrix / matrix.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("options", [{}, {"false_feedback": 0.1}, {"sampling": "balanced"}], ids=str)
@pytest.mark.parametrize("order", ["markov", "fixed", "shuffled"])
def test_error_count_is_close_to_exact_inference(order, options):
    order_options, model = build_order_model(order)
    rows, design = sample_episode(**NO_SHORTCUTS | order_options | options, sequences=200)
    error_count = (predict_labels(rows, design) != rows["label"]).sum()
    assert 0.9 < error_count / count_exact_inference_errors(rows, design, model) < 1.01


def test_each_shortcut_reduces_errors_in_paper_task():
    shuffled = {"sequences": 20, "block_length": 100}
    fixed = shuffled | {"order": "fixed"}
    assert compute_errors_per_block(fixed, first_block=12) == 0
    assert compute_errors_per_block(fixed, first_block=12, statistics=False, counting=False) == 1
    with_both = compute_errors_per_block(shuffled)
    with_neither = compute_errors_per_block(shuffled, statistics=False, counting=False)
    assert with_both < compute_errors_per_block(shuffled, counting=False) < with_neither
    assert with_both < compute_errors_per_block(shuffled, statistics=False) < with_neither


def test_counting_reduces_errors_with_jittered_lengths():
    options = {"block_length": 40, "block_length_jitter": 10, "false_feedback": 0.15, "sequences": 20}
    assert compute_errors_per_block(options) < 0.8 * compute_errors_per_block(options, counting=False)


def test_counting_predicts_block_end_by_criterion():
    env = gym.make("wcst_env:WCST3DShapes-v0", order=RULES, block_end="criterion", sequences=5)
    assert run_episode(agents.make("ideal-observer", env), env).rewards.tolist() == [1] * 200


@pytest.mark.parametrize("order", ["grid", make_grid(3, 4)], ids=["builtin", "user"])
def test_observer_makes_no_errors_on_explored_graph(order):
    options = NO_SHORTCUTS | {"rules": Options().rules, "order": order, "sequences": 30}
    assert compute_errors_per_block(options, first_block=240) == 0 < compute_errors_per_block(options)


@pytest.mark.parametrize("length", [2, 3])
def test_label_counts_determine_last_label_of_balanced_block(length):
    rows, design = sample_episode(
        rules=list(SIMPLE_RULES), transitions=np.full((34, 34), 1 / 34), block_length=length, sequences=30
    )
    labels = rows["label"].reshape(-1, length)
    is_correct = predict_labels(rows, design).reshape(-1, length) == labels
    # The last label is always determined in a block of 2, and after two equal labels in a block of 3.
    is_determined = labels[:, 0] == labels[:, -2]
    assert is_correct[is_determined, -1].all()
    assert not is_correct.all()


@pytest.mark.parametrize(
    "options",
    [
        {"block_length": 20, "block_length_jitter": 6, "order": "fixed", "shuffled_sequences": [1, 3]},
        NO_SHORTCUTS | {"order": "torus", "false_feedback": 0.1},
        NO_SHORTCUTS | {"rules_per_episode": 3},
    ],
)
def test_agent_matches_offline_observer_in_consecutive_episodes(options):
    options = options | {"sequences": 4}
    env = gym.make("wcst_env:WCST3DShapes-v0", observation="factors", **options)
    agent = agents.make("ideal-observer", env)
    for seed in (0, 1):
        expected = predict_labels(*sample_episode(seed, **options))
        np.testing.assert_array_equal(run_episode(agent, env, seed).actions, expected)
