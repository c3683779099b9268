"""`ppo` and its policy for images."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from threadpoolctl import threadpool_limits
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

import agents
from agents.rl.pixel_policy import PixelPolicy
from agents.rl.ppo import build_ppo_arguments
from agents.rl.ppo_settings import PPOSettings
from tests.agents.rollouts import run_steps
from wcst_env import InputError

WCST_ID = "wcst_env:WCST3DShapes-v0"
TRAJECTORY_ID = "trajectory_env:TriangleTrajectory-v0"


def flatten_weights(model):
    return parameters_to_vector(model.policy.parameters())


@pytest.mark.slow
def test_ppo_learns_constant_rule():
    env = gym.make(WCST_ID, rules=["red wall"])
    rewards = run_steps(agents.make("ppo", env), env, env.reset(seed=0)[0], 800).rewards
    assert rewards[-300:].mean() > 0.9


@pytest.mark.slow
def test_ppo_learns_to_predict_trajectory():
    env = gym.make(TRAJECTORY_ID, nudging=1_000)
    rewards = run_steps(agents.make("ppo", env), env, env.reset(seed=0)[0], 900).rewards
    assert -rewards[-120:].mean() < -0.5 * rewards[:60].mean()


def test_weights_match_sb3_learn_on_images_across_episodes():
    env, reference_env = (gym.make(WCST_ID, sequences=1, block_length=3) for _ in range(2))
    agent = agents.make("ppo", env, seed=5, n_steps=16)
    run_steps(agent, env, env.reset(seed=5)[0], 64 + 1)
    space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    subsampled_env = gym.wrappers.TransformObservation(reference_env, lambda image: image[::2, ::2], space)
    with threadpool_limits(1):
        reference_model = PPO(
            env=subsampled_env, seed=5, device="cpu", **build_ppo_arguments(PPOSettings(n_steps=16), True)
        ).learn(64)
    assert torch.equal(flatten_weights(agent.batch_agent.learner.model), flatten_weights(reference_model))


def test_pixel_policy_matches_convolutions_and_base_class():
    policy = PixelPolicy(gym.spaces.Box(0, 255, (3, 32, 32), np.uint8), gym.spaces.Discrete(2), lambda _: 0.1)
    policy.action_net.weight.data *= 100
    images = torch.tensor(np.random.default_rng(0).integers(256, size=(5, 3, 32, 32), dtype=np.uint8))
    first, second = policy.features_extractor.children()
    x = functional.conv2d(images / 127.5 - 1, first.weight.view(16, 3, 4, 4), first.bias, 4).relu()
    x = functional.conv2d(x, second.weight.view(32, 2, 2, 16).permute(0, 3, 1, 2), second.bias, 2).relu()
    expected = functional.layer_norm(x.permute(0, 2, 3, 1).flatten(1), [512])
    torch.testing.assert_close(policy.features_extractor(images), expected, atol=1e-4, rtol=0)

    actions = torch.tensor([0, 1, 1, 0, 1])
    base = ActorCriticPolicy
    torch.testing.assert_close(
        policy.evaluate_actions(images, actions), base.evaluate_actions(policy, images, actions)
    )
    torch.testing.assert_close(policy(images, True), base.forward(policy, images, True))


@pytest.mark.parametrize(
    ("env_id", "saved_at", "withheld_steps"),
    [
        (WCST_ID, 0, ()),
        (WCST_ID, 3, ()),
        (WCST_ID, 8, ()),
        (WCST_ID, 14, ()),  # two trials into a rollout that began an episode
        (TRAJECTORY_ID, 11, ()),
        (TRAJECTORY_ID, 7, (6,)),
        (TRAJECTORY_ID, 9, (6, 7)),
        (TRAJECTORY_ID, 11, (6, 7)),
    ],
)
def test_loaded_agent_resumes_exactly(tmp_path, env_id, saved_at, withheld_steps):
    def run_agent(reload):
        """Return the actions after step `saved_at`, and the final weights."""
        env = gym.make(env_id, **({"sequences": 1, "block_length": 1} if env_id == WCST_ID else {}))
        agent = agents.make("ppo", env, seed=2, n_steps=4, n_epochs=2, gamma=0.5)
        observation = run_steps(agent, env, env.reset(seed=0)[0], saved_at, withheld_steps).next_observation
        if reload:
            agents.save(agent, tmp_path / "ppo")
            agent = agents.load(tmp_path / "ppo", env)
        return run_steps(agent, env, observation, 12).actions, flatten_weights(
            agent.batch_agent.learner.model
        )

    actions, weights = run_agent(reload=True)
    expected_actions, expected_weights = run_agent(reload=False)
    assert np.array_equal(actions, expected_actions)
    assert torch.equal(weights, expected_weights)


@pytest.mark.parametrize("setting", [{"n_steps": 1}, {"n_epochs": 2.5}, {"gamma": 2}, {"ent_coef": "high"}])
def test_invalid_settings_are_rejected(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        agents.make("ppo", gym.make(WCST_ID), **setting)
