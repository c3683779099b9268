"""Loops that run one agent from `agents.make` in a `gym.make` environment."""

from typing import NamedTuple

import numpy as np

from agents import Feedback


class Rollout(NamedTuple):
    """The result of consecutive steps."""

    actions: np.ndarray
    rewards: np.ndarray
    next_observation: np.ndarray


def start_episode(agent, env, seed=0):
    """Reset `env` with `seed`, pass its `info` to `agent`, and return the first observation."""
    observation, info = env.reset(seed=seed)
    agent.observe(Feedback(None, observation, False, info))
    return observation


def run_steps(agent, env, observation, step_count, withheld_steps=()):
    """Run `step_count` steps from `observation`, across episodes. `withheld_steps` have no reward."""
    actions, rewards = [], []
    for step in range(step_count):
        actions.append(agent.act(observation))
        observation, reward, done, _, info = env.step(actions[-1])
        agent.observe(Feedback(None if step in withheld_steps else reward, observation, done, info))
        rewards.append(reward)
        if done:
            observation, _ = env.reset()
    return Rollout(np.array(actions), np.array(rewards), observation)


def finish_episode(agent, env, observation):
    """Run `agent` from `observation` to the end of the episode."""
    actions, rewards, done = [], [], False
    while not done:
        actions.append(agent.act(observation))
        observation, reward, done, _, info = env.step(actions[-1])
        agent.observe(Feedback(reward, observation, done, info))
        rewards.append(reward)
    return Rollout(np.array(actions), np.array(rewards), observation)


def run_episode(agent, env, seed=0):
    """Run `agent` through the whole episode of `seed`."""
    return finish_episode(agent, env, start_episode(agent, env, seed))
