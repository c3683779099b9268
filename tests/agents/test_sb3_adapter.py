"""`SB3Agent`, against the algorithms' own `learn()`."""

import gc
import random
import threading
from copy import deepcopy
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from threadpoolctl import threadpool_limits

import agents
from agents import Feedback
from agents.rl.adapter import SB3Agent
from wcst_env import InputError

SMALL_NETWORK = {"policy_kwargs": {"net_arch": [8]}}


class MyPPO(SB3Agent):
    algorithm = PPO
    settings = SMALL_NETWORK | {"n_steps": 8, "batch_size": 4, "n_epochs": 2}


class MyA2C(SB3Agent):
    algorithm = A2C
    settings = SMALL_NETWORK | {"n_steps": 4}


class MyDQN(SB3Agent):
    algorithm = DQN
    settings = SMALL_NETWORK | {"buffer_size": 100, "learning_starts": 8, "exploration_fraction": 0.5}


class MySAC(SB3Agent):
    algorithm = SAC
    settings = SMALL_NETWORK | {"buffer_size": 100, "learning_starts": 8, "train_freq": 8, "batch_size": 8}


class SignEnv(gym.Env):
    """A task that rewards the observation's sign. Episodes have 13 steps, so they end within rollouts."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self._rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return self._sample_observation(), {}

    def step(self, action):
        self._steps += 1
        if np.ndim(action) == 0:
            reward = float((action > 0) == (self._observation[0] > 0))
        else:
            reward = float(action @ self._observation)
        return self._sample_observation(), reward, self._steps == 13, False, {}

    def _sample_observation(self):
        self._observation = self._rng.uniform(-1, 1, 1).astype(np.float32)
        return self._observation


def make_agent_and_env(cls, seed=0, continuous=False, **settings):
    env = SignEnv(continuous)
    return cls(env.observation_space, env.action_space, seed, **settings), env


def iterate_steps(agent, env, withheld_steps=()):
    """Yield each step's action and reward, without end. `withheld_steps` have no reward."""
    observation, _ = env.reset()
    for step in count():
        action = agent.act(observation)
        observation, reward, done, _, _ = env.step(action)
        agent.observe(Feedback(None if step in withheld_steps else reward, observation, done))
        if done:
            observation, _ = env.reset()
        yield action, reward


def take_steps(run, step_count):
    return [next(run) for _ in range(step_count)]


def flatten_weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()


def sample_global_generators():
    return random.random(), np.random.normal(), torch.rand(1).item()  # noqa: NPY002


def seed_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


@pytest.mark.parametrize(
    ("cls", "continuous"), [(MyPPO, False), (MyPPO, True), (MyA2C, False), (MyDQN, False), (MySAC, True)]
)
def test_weights_match_sb3_learn_across_episodes(cls, continuous):
    agent, env = make_agent_and_env(cls, seed=3, continuous=continuous, total_timesteps=48)
    initial_weights = flatten_weights(agent.model)
    take_steps(iterate_steps(agent, env), 48 + 1)  # the next `act` passes on the last reward
    with threadpool_limits(1):
        reference_model = cls.algorithm(
            "MlpPolicy", SignEnv(continuous), seed=3, device="cpu", **deepcopy(cls.settings)
        ).learn(48)
    assert torch.equal(flatten_weights(agent.model), flatten_weights(reference_model))
    assert not torch.equal(flatten_weights(agent.model), initial_weights)


@pytest.mark.parametrize("cls", [MyPPO, MyDQN])
def test_interleaved_agents_have_isolated_generators(cls):
    seed_global_generators(1)
    expected = [sample_global_generators() for _ in range(40)]
    isolated = take_steps(iterate_steps(*make_agent_and_env(cls)), 40)

    seed_global_generators(1)
    first, second = (
        iterate_steps(*make_agent_and_env(cls)),
        iterate_steps(*make_agent_and_env(cls, seed=2**40)),
    )
    interleaved, other, draws = zip(
        *[(next(first), next(second), sample_global_generators()) for _ in range(40)], strict=True
    )
    assert list(interleaved) == isolated
    assert list(other) != isolated
    assert list(draws) == expected


def test_schedules_are_constant_after_total_timesteps():
    agent, env = make_agent_and_env(MyDQN, total_timesteps=20, exploration_fraction=1.0)
    run = iterate_steps(agent, env, withheld_steps=[50])
    rates = []
    for _ in range(90):
        next(run)
        rates.append(agent.model.exploration_rate)
    assert rates[10] == pytest.approx(0.525)
    assert rates[21:] == pytest.approx([0.05] * 69)


def test_a2c_learns_sign_task():
    run = iterate_steps(*make_agent_and_env(MyA2C, learning_rate=0.02, gamma=0, n_steps=8))
    assert np.mean([reward for _, reward in take_steps(run, 500)[-100:]]) > 0.9


@pytest.mark.parametrize("continuous", [False, True])
def test_withheld_rewards_suspend_learning(continuous):
    agent, env = make_agent_and_env(MyPPO, continuous=continuous)
    run = iterate_steps(agent, env, withheld_steps=range(12, 40))
    take_steps(run, 12)
    initial_weights = flatten_weights(agent.model)
    assert all(env.action_space.contains(action) for action, _ in take_steps(run, 28))
    assert torch.equal(flatten_weights(agent.model), initial_weights)
    assert agent.model.num_timesteps == 12
    take_steps(run, 10)
    assert not torch.equal(flatten_weights(agent.model), initial_weights)


def test_algorithm_error_propagates_to_caller():
    def compute_learning_rate(remaining):
        if remaining < 1:
            raise ZeroDivisionError("in the schedule")
        return 0.001

    initial_threads = set(threading.enumerate())
    agent, env = make_agent_and_env(MyPPO, learning_rate=compute_learning_rate)
    with pytest.raises(ZeroDivisionError, match="in the schedule"):
        take_steps(iterate_steps(agent, env), 9)
    assert set(threading.enumerate()) <= initial_threads


@pytest.mark.parametrize("closed", [True, False])
def test_thread_stops_on_close_or_garbage_collection(closed):
    initial_threads = set(threading.enumerate())
    agent, env = make_agent_and_env(MyPPO)
    take_steps(iterate_steps(agent, env), 3)
    assert len(set(threading.enumerate()) - initial_threads) == 1
    if closed:
        agent.close()
    else:
        del agent
        gc.collect()
    assert set(threading.enumerate()) <= initial_threads


def test_invalid_usage_raises_input_error():
    with pytest.raises(InputError, match="algorithm = DQN"):
        make_agent_and_env(SB3Agent)
    with pytest.raises(InputError, match="sets the algorithm's device"):
        make_agent_and_env(type("FixedDevice", (MyPPO,), {"settings": {"device": "cpu"}}))
    with pytest.raises(InputError, match="no act"):
        make_agent_and_env(MyPPO)[0].observe(Feedback(1.0, np.zeros(1), False))


@pytest.mark.parametrize(("name", "settings"), [("DQN", "buffer_size=50, learning_starts=4"), ("A2C", "")])
def test_subclass_in_user_file_trains_on_images(tmp_path, name, settings):
    (tmp_path / "my.py").write_text(
        f"from stable_baselines3 import {name}\n"
        "from agents.rl.adapter import SB3Agent\n"
        f"class Mine(SB3Agent):\n    algorithm = {name}\n    settings = dict({settings})\n"
    )
    env = gym.make("WCST3DShapes-v0")
    agent = agents.make(f"{tmp_path / 'my.py'}:Mine(gamma=0)", env)
    initial_weights = flatten_weights(agent.model)
    take_steps(iterate_steps(agent, env), 10)
    assert agent.model.gamma == 0
    assert not torch.equal(flatten_weights(agent.model), initial_weights)
