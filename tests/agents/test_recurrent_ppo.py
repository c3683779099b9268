"""`recurrent-ppo`: its NumPy policy, training environment and meta-training."""

import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import agents
from agents import Feedback
from agents.interface import Batch, Task
from agents.rl.recurrent import policy, training
from agents.rl.recurrent.agent import RecurrentPPOAgent, RecurrentSettings
from agents.rl.recurrent.recipe import RecurrentTraining
from agents.rl.recurrent.training_env import MetaTrainingEnv
from agents.storage import tensor_files
from tests.agents.rollouts import run_steps
from wcst_env import InputError

WCST_ID = "WCST3DShapes-v0"
SMALL_RECIPE = {"pool": 400, "components": 24, "embedding": 8, "hidden": 24, "streams": 32}


def run_batch(seeds, step_count, **options):
    """Run a batch with `seeds`, and return the rewards (step_count, runs) and the agent."""
    env = gym.make_vec(WCST_ID, len(seeds), **options)
    batch = Batch(None, None, Task("wcst", rules=env.options.rules), ("recurrent-ppo",) * len(seeds), seeds)
    agent = RecurrentPPOAgent(batch, RecurrentSettings())
    images, _ = env.reset(seed=list(seeds))
    rewards = []
    for _ in range(step_count):
        images, reward, done, _, _ = env.step(agent.act(images))
        agent.observe(Feedback(reward, images, done))
        rewards.append(reward)
    return np.array(rewards), agent


def test_shipped_weights_track_switching_rules():
    rewards, _ = run_batch((0, 1), 2_400, block_length=200)
    assert rewards.reshape(12, 200, 2).mean(axis=1).min() > 0.9


def test_numpy_policy_matches_sb3_predict(tmp_path):
    weights, _ = tensor_files.read_file(
        tensor_files.SHIPPED_DIRECTORY / "recurrent-ppo.safetensors", policy.KIND
    )
    rng = np.random.default_rng(0)
    recipe = RecurrentTraining(tmp_path / "unused")
    features = rng.normal(size=(50, recipe.components)).astype(np.float32)
    env = MetaTrainingEnv(features, rng.random((3, 50)) < 0.5, 4, rng)
    model = training.build_model(env, recipe)
    model.policy.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, strict=False)

    state = policy.make_initial_state(weights, 4)
    observations = env.reset()
    sb3_state = None
    for _ in range(30):
        expected, sb3_state = model.predict(observations, sb3_state, deterministic=True)
        actions = policy.step_policy(weights, state, observations[:, : recipe.components]).argmax(axis=1)
        assert np.array_equal(actions, expected)
        np.testing.assert_allclose([state.hidden, state.cell], np.array(sb3_state)[:, 0], atol=1e-4)
        observations, rewards, _, _ = env.step(actions)
        state.previous_action[:, 0] = 2 * actions - 1
        state.previous_reward[:, 0] = 2 * rewards - 1


def test_training_env_balances_labels_and_rewards_correct_actions():
    env = MetaTrainingEnv(
        np.float32(np.arange(10)[:, None]), np.arange(10)[None] == 7, 500, np.random.default_rng(0)
    )
    image_indices = env.reset()[:, 0]
    observations, rewards, _, _ = env.step(np.ones(500, int))
    assert np.array_equal(rewards, image_indices == 7)
    assert set(image_indices) == set(range(10))
    assert 0.4 < rewards.mean() < 0.6
    assert np.array_equal(observations[:, 1:].T, [image_indices, np.ones(500), 2 * rewards - 1])


def test_run_is_independent_of_batch():
    batched, single = (
        run_batch(seeds, 40, block_length=10)[1].state()["cell"] for seeds in [(0, 1, 2), (1,)]
    )
    assert np.array_equal(batched[1], single[0])


def test_episode_end_resets_recurrent_state():
    assert run_batch((0,), 11, block_length=1, sequences=1)[1].state()["cell"].any()
    assert not run_batch((0,), 12, block_length=1, sequences=1)[1].state()["cell"].any()


def test_loaded_agent_resumes_exactly(tmp_path):
    env = gym.make(WCST_ID)
    images = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(9))]

    def advance_cell_state(agent):
        for image in images:
            agent.observe(Feedback(float(agent.act(image)), image, False))
        return agent.batch_agent.state()["cell"]

    agent = agents.make("recurrent-ppo", env)
    advance_cell_state(agent)
    agents.save(agent, tmp_path / "agent")
    assert np.array_equal(advance_cell_state(agents.load(tmp_path / "agent", env)), advance_cell_state(agent))


def test_agent_reads_only_reward_sign():
    env = gym.make(WCST_ID)
    image = env.reset(seed=0)[0]

    def get_cell_state(rewards):
        agent = agents.make("recurrent-ppo", env)
        for reward in rewards:
            agent.act(image)
            agent.observe(Feedback(reward, image, False))
        return agent.batch_agent.state()["cell"]

    np.testing.assert_array_equal(get_cell_state([10.0, -1.0, 0.5]), get_cell_state([1.0, 0.0, 1.0]))


@pytest.mark.slow
def test_meta_training_learns_two_rules(tmp_path):
    rules = ("pink wall", "lime floor")
    training.pretrain_recurrent(
        RecurrentTraining(tmp_path / "weights", rules, trials=100_000, rate=0.01, **SMALL_RECIPE)
    )
    env = gym.make(WCST_ID, rules=rules, block_length=100)
    agent = agents.make("recurrent-ppo", env, weights=tmp_path / "weights")
    assert run_steps(agent, env, env.reset(seed=0)[0], 400).rewards.mean() > 0.9


def test_weights_for_other_rules_are_trained_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WCST_CACHE", str(tmp_path))
    recipes = []
    train = training.pretrain_recurrent

    def train_small_model(recipe):
        recipes.append(recipe)
        train(replace(recipe, trials=1, **SMALL_RECIPE))

    monkeypatch.setattr(training, "pretrain_recurrent", train_small_model)
    for _ in range(2):
        agents.make("recurrent-ppo", gym.make(WCST_ID, rules=("pink wall", "lime floor")))
    assert [recipe.rules for recipe in recipes] == [("lime floor", "pink wall")]

    (cached_file,) = tmp_path.glob("*.safetensors")
    with pytest.raises(InputError, match="was made for rules"):
        agents.make("recurrent-ppo", gym.make(WCST_ID), weights=cached_file)
    agents.make("recurrent-ppo", gym.make(WCST_ID), weights=cached_file, pretraining_rules=recipes[0].rules)


@pytest.mark.slow
def test_training_is_deterministic_and_preserves_global_generator(tmp_path):
    rng_state = torch.get_rng_state()
    first, repeated, other = (
        tensor_files.compute_checksum(
            training.pretrain_recurrent(
                RecurrentTraining(tmp_path / "weights", seed=seed, trials=1, **SMALL_RECIPE)
            )
        )
        for seed in (0, 0, 1)
    )
    assert first == repeated != other
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_making_agent_does_not_import_torch():
    code = (
        "import sys, agents, gymnasium, wcst_env\n"
        f"agents.make('recurrent-ppo', gymnasium.make({WCST_ID!r}))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
