"""Comparisons on a user's designs, images and wrappers."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from evaluation import experiment
from evaluation.analysis import contexts, ranking
from evaluation.measures.wcst import find_new_edges
from evaluation.report.outputs import rebuild_outputs
from evaluation.results import load
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("in_process")

SHORT_ENV = {"sequences": 3, "block_length": 12}
USER_CODE_SOURCE = """
import gymnasium as gym
import numpy as np

class Mirrored(gym.Wrapper):
    def step(self, action):
        observation, reward, *done, info = self.env.step(1 - action)
        return observation, 10 * reward, *done, {}

class Doubled(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)

class Unseeded(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset()

class Relabelled(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(1 - action)
        return *outcome, info | {"label": 1 - info["label"]}

class Pink(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"rules": ["pink wall"]})

class MoveDetector:
    def __init__(self, observation_space, action_space, seed): ...
    def observe(self, feedback): ...
    def act(self, observation):
        return int(observation["move"].any())

class Cycle:
    def __init__(self, rules, rng):
        self.block = 0
    def next_block(self):
        self.block += 1
        return self.block % 2
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A new working directory, in which mine.py holds `USER_CODE_SOURCE`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(USER_CODE_SOURCE)
    return tmp_path


def run_agents(agents, env=SHORT_ENV, **options):
    return experiment.run(agents=agents, env=env, **{"seeds": 2, "jobs": 1} | options).whole()


def test_find_new_edges_requires_visited_node_and_untaken_edge():
    assert find_new_edges(np.array([0, 1, 0, 2, 3, 1, 3, 0])).tolist() == [0, 0, 0, 0, 0, 1, 0, 1]


def test_new_edge_errors_match_block_errors():
    results = run_agents(["random"], SHORT_ENV | {"order": "torus"}, seeds=1)
    taken_edges, visited_nodes = set(), set()
    errors = []
    previous_node = None
    for _, block in results.trials().groupby("block"):
        node = block["node"].iloc[0]
        edge = frozenset((previous_node, node))
        if node in visited_nodes and edge not in taken_edges:
            errors.append((~block["correct"]).sum())
        taken_edges.add(edge)
        visited_nodes.add(node)
        previous_node = node
    summary = results.summary
    assert summary["new_edges"].sum() == len(errors) > 0
    assert (summary["new_edges"] * summary["new_edge_errors"]).sum() == pytest.approx(sum(errors))


@pytest.mark.slow
def test_graph_report_marks_given_move_and_does_not_average_rdms(tmp_path):
    (tmp_path / "cued.py").write_text(
        "from agents.baselines.reference import Random\nclass Cued(Random):\n    privileges = ('move',)"
    )
    results = run_agents(["winn-reset", "cued.py:Cued"], SHORT_ENV | {"order": "grid"})
    table = ranking.table(results).set_index("agent")
    assert table["given_move"].to_dict() == {"winn-reset": False, "Cued": True}
    assert table["privileged"].to_dict() == {"winn-reset": True, "Cued": False}
    assert table["new_edge_errors"].notna().all()
    representations = contexts.representations(results)
    assert contexts.fits(representations)["ceiling"].isna().all()
    np.testing.assert_array_equal(contexts.compute_mean_rdm(representations), representations[0].rdm)
    rebuild_outputs("results")
    assert "Given the move: Cued." in (tmp_path / "results" / "report.html").read_text()
    assert pd.read_csv("results/summary.csv").groupby("agent")["given_move"].all().tolist() == [True, False]


@pytest.mark.parametrize(
    "env",
    [
        {"block_end": "chance", "order": "communities"},
        {"block_end": "criterion", "block_length": 100, "rules_per_episode": 4},
        {"rules": ["cube", "red wall"], "transitions": [[0.2, 0.8], [1, 0]], "observation": "factors"},
    ],
)
def test_ideal_observer_makes_few_errors_independent_of_batch(env):
    env = {"sequences": 3, "block_length": 40} | env
    batched = run_agents(["ideal-observer"], env)
    single = run_agents(["ideal-observer"], env, seeds=1, first_seed=1, out="single")
    assert batched.summary["errors_per_block"].mean() < 3
    pd.testing.assert_frame_equal(batched.log(seed=1), single.log(seed=1))


def test_swept_order_receives_its_dependent_options(tmp_path):
    env = {"sequences": 1, "block_length": 1, "rules": ["cube", "sphere"]}
    summary = run_agents(["random"], env | {"grid": (2, 5)}, sweep=["env.order=fixed,torus"], seeds=1).summary
    assert summary["blocks"].tolist() == [2, 10]


def test_images_to_criterion_excludes_too_short_blocks():
    by_chance = {"block_end": "chance"}
    low_criterion = {"block_end": "criterion", "criterion": 3}
    assert set(run_agents(["oracle"], SHORT_ENV | by_chance).summary["images_to_criterion"].dropna()) == {10}
    assert run_agents(["random"], SHORT_ENV | low_criterion).summary["images_to_criterion"].isna().all()


def test_wrapped_log_holds_task_action_and_reward():
    log = run_agents(["oracle"], wrapper="mine.py:Mirrored", seeds=1).log()
    assert (log["action"] == 1 - log["label"]).all()
    assert not log["reward"].any()


def test_reward_wrapper_leaves_trajectory_scores_unchanged():
    options = {"task": "trajectory", "env": {"orientation": [10, 50], "closed": 60}, "seeds": 1}
    plain = run_agents(["esn-gain"], **options)
    clipped = run_agents(["esn-gain"], wrapper="gymnasium.wrappers:ClipReward(min_reward=0.0)", **options)
    np.testing.assert_allclose(
        plain.summary["closed_loop_nmse"], clipped.summary["closed_loop_nmse"], rtol=0.01
    )
    assert not clipped.trials()["wrapped_reward"].any()


def test_show_move_wrapper_gives_move_without_privilege():
    results = run_agents(
        ["mine.py:MoveDetector"], SHORT_ENV | {"order": "ring"}, wrapper="wcst_env:ShowMove", seeds=1
    )
    trials = results.trials()
    assert (trials["action"] == (trials["trial"] == 1) & (trials["block"] > 1)).all()
    assert (results.given_move, results.privileged) == (["MoveDetector"], {})


def test_runs_of_edited_order_are_not_pooled(tmp_path):
    env = SHORT_ENV | {"order": "mine.py:Cycle"}
    assert set(run_agents(["random"], env, seeds=1).log()["rule"]) == {0, 1}
    (tmp_path / "mine.py").write_text(USER_CODE_SOURCE.replace("% 2", "% 3"))
    assert set(run_agents(["random"], env, seeds=1, resume=True).log()["rule"]) == {0, 1, 2}
    (tmp_path / "mine.py").unlink()
    assert load("results").summary["scenario"].nunique() == 2


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("random", {"wrapper": "mine.py:Doubled"}, "took 2 steps"),
        ("random", {"wrapper": "mine.py:Unseeded"}, "must forward both"),
        ("random", {"wrapper": "mine.py:Relabelled"}, "changes info"),
        ("random", {"wrapper": "mine.py:Pink"}, "List it in --env.rules"),
        ("random", {"wrapper": "mine.py"}, "FILE.py:CLASS"),
        ("winn", {"wrapper": "gymnasium.wrappers:GrayscaleObservation"}, "winn needs observations of uint8"),
        ("winn", {"env": {"observation": "factors"}}, "or one of: ppo, ideal-observer"),
        ("winn-rnn-fw-map", {}, "needs a graph"),
    ],
)
def test_invalid_wrapper_or_agent_is_rejected_before_any_run(tmp_path, agent, options, message):
    with pytest.raises(InputError, match=message):
        run_agents([agent], **options)
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_winn_learns_digits_and_logs_open_without_image_file(tmp_path):
    digits = load_digits()
    np.savez("digits.npz", images=digits.images, digit=digits.target)
    env = {
        "images": "digits.npz",
        "rules": ["digit=3", "digit=0", "digit=7"],
        "sequences": 3,
        "block_length": 100,
    }
    results = run_agents(["winn-reset(pretraining_steps=150, slow_rate=0)", "ideal-observer"], env, seeds=1)
    assert results.summary["late_accuracy"].min() > 0.9

    shutil.move("digits.npz", "elsewhere.npz")
    trials = rebuild_outputs("results").trials()
    errors = trials[~trials["correct"] & (trials["block"] > 1)]
    rules = trials.drop_duplicates("block").set_index("block")["rule"].astype(str)
    previous_digits = rules[errors["block"] - 1].str[-1].astype(int).to_numpy()
    assert (
        errors["perseverative"]
        == ((digits.target[errors["factors_1"]] == previous_digits) == errors["action"])
    ).all()
    assert errors["perseverative"].any()
    assert not (tmp_path / "results" / "figures" / "task.png").exists()
