"""A wrapper's random stream and rewards."""

import gymnasium as gym
import numpy as np
import pytest

import trajectory_env
import wcst_env
from agents.resolution import resolve_agent
from evaluation import experiment
from evaluation.running.reward_checks import probe_reward_signs, reads_reward_sign
from evaluation.running.wrapping import TASK_REWARD, make_wrapped_env
from evaluation.tasks import get_task
from wcst_env import InputError

CARD_OPTIONS = wcst_env.Options(sequences=1, block_length=400, observation="factors")


class FlipActions(gym.ActionWrapper):
    def action(self, action):
        return action ^ (self.np_random.random() < 0.2)


class LogDraws(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        draws = self.np_random.random(100)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {"draws": np.append(draws, self.np_random.random(100))}


def test_wrapper_flips_and_agent_lapses_are_independent():
    env = make_wrapped_env("WCST3DShapes-v0", CARD_OPTIONS, FlipActions, 1)
    rng = np.random.default_rng(0)
    _, info = env.reset(seed=[0])
    rewards = []
    for _ in range(4000):
        *_, info = env.step(info["label"] ^ (rng.random() < 0.2))
        rewards.append(info[TASK_REWARD][0])
    assert np.mean(rewards) == pytest.approx(0.8 * 0.8 + 0.2 * 0.2, abs=0.025)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("WCST3DShapes-v0", CARD_OPTIONS), ("TriangleTrajectory-v0", trajectory_env.Options(noise=0.1))],
)
def test_wrapper_stream_is_seeded_separately_and_leaves_trials_unchanged(env_id, options):
    env = make_wrapped_env(env_id, options, LogDraws, 3)
    plain_env = gym.make_vec(env_id, 3, **vars(options))
    observations, info = env.reset(seed=[5, 5, 6])
    expected, _ = plain_env.reset(seed=[5, 5, 6])
    first, repeated, other_seed = map(set, info["draws"])
    assert first == repeated and len(first) == 200 and first.isdisjoint(other_seed)
    generators = [np.random.default_rng([5, stream]) for stream in range(20)]
    for generator in (*generators, *np.random.default_rng(5).spawn(20)):
        assert first.isdisjoint(generator.random(400))
    actions = np.zeros(env.action_space.shape, env.action_space.dtype)
    for _ in range(20):
        np.testing.assert_array_equal(observations, expected)
        observations, expected = env.step(actions)[0], plain_env.step(actions)[0]


def test_wrapper_reset_during_step_is_rejected():
    class Restart(gym.Wrapper):
        def step(self, action):
            self.env.reset()
            return self.env.step(action)

    env = make_wrapped_env("WCST3DShapes-v0", CARD_OPTIONS, Restart, 1)
    env.reset(seed=0)
    with pytest.raises(InputError, match="step calls reset"):
        env.step(np.zeros(1, int))


@pytest.mark.parametrize("uses_option", [False, True])
def test_wrapper_skipping_trials_during_reset_is_rejected(uses_option):
    class Skip(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            reset_result = self.env.reset(seed=seed, options={"step": 5} if uses_option else options)
            if not uses_option:
                self.env.step(0)
            return reset_result

    with pytest.raises(InputError, match="reset skips trials"):
        make_wrapped_env("WCST3DShapes-v0", CARD_OPTIONS, Skip, 1).reset(seed=0)


def probe_rewards(transform):
    class Transform(gym.RewardWrapper):
        def reward(self, reward):
            return transform(reward, self.np_random)

    options = wcst_env.Options(sequences=1, block_length=5, observation="factors")
    probe_reward_signs(
        make_wrapped_env("WCST3DShapes-v0", options, Transform, 1), resolve_agent("ideal-observer", "wcst")
    )


MISREAD_REWARDS = {
    "positive for wrong": lambda reward, rng: reward or 0.1,
    "zero for right": lambda reward, rng: reward - 1,
    "negated": lambda reward, rng: -reward,
    "noise around zero": lambda reward, rng: reward + rng.normal(0, 0.05),
    "positive and reversed at times": lambda reward, rng: 1.0 if bool(reward) ^ (rng.random() < 0.2) else 0.1,
    "positive and unrelated": lambda reward, rng: rng.choice([0.1, 1.0]),
    "not a number": lambda reward, rng: reward or np.nan,
}
READABLE_REWARDS = {
    "scaled": lambda reward, rng: 10 * reward,
    "signed": lambda reward, rng: 2 * reward - 1,
    "signed with noise": lambda reward, rng: 2 * reward - 1 + rng.normal(0, 0.7),
    "reversed at times": lambda reward, rng: float(bool(reward) ^ (rng.random() < 0.3)),
    "withheld at times": lambda reward, rng: reward * (rng.random() < 0.5),
    "constant": lambda reward, rng: 0.0,
    "unrelated": lambda reward, rng: rng.normal(),
}


@pytest.mark.parametrize("name", MISREAD_REWARDS)
def test_reward_probe_rejects_misread_rewards(name):
    with pytest.raises(InputError, match=r"ideal-observer (reads a reward above 0|would read)"):
        probe_rewards(MISREAD_REWARDS[name])


@pytest.mark.parametrize("name", READABLE_REWARDS)
def test_reward_probe_accepts_rewards_separated_by_zero(name):
    probe_rewards(READABLE_REWARDS[name])


def test_reads_reward_sign_only_for_thresholding_agents():
    assert reads_reward_sign(resolve_agent("ideal-observer", "wcst"), get_task("wcst"))
    assert not reads_reward_sign(resolve_agent("random", "wcst"), get_task("wcst"))
    assert not reads_reward_sign(resolve_agent("replay", "trajectory"), get_task("trajectory"))


REWARD_WRAPPER_SOURCE = """
import gymnasium as gym

class PositiveErrorReward(gym.RewardWrapper):
    def __init__(self, env, first_step=0):
        super().__init__(env)
        self.steps_left = first_step

    def reward(self, reward):
        self.steps_left -= 1
        return reward or (0.1 if self.steps_left < 0 else 0.0)
"""


@pytest.mark.usefixtures("in_process")
def test_comparison_rejects_misread_rewards_only_for_builtin_agents(project):
    (project / "rewards.py").write_text(REWARD_WRAPPER_SOURCE)
    options = {"env": {"sequences": 1, "block_length": 5}, "seeds": 1, "jobs": 1}
    with pytest.raises(InputError, match=r"1 for a right answer and 0\.1 for a wrong one, but hmm reads"):
        experiment.run(agents=["hmm"], wrapper="rewards.py:PositiveErrorReward", **options)
    assert not (project / "results").exists()
    results = experiment.run(
        agents=["mine.py:Coin"], wrapper="rewards.py:PositiveErrorReward", **options
    ).whole()
    assert set(results.log()["wrapped_reward"]) == {0.1, 1}


@pytest.mark.usefixtures("in_process")
def test_run_fails_if_rewards_become_unreadable_after_probe(project):
    (project / "rewards.py").write_text(REWARD_WRAPPER_SOURCE)
    wrapper, env = "rewards.py:PositiveErrorReward(first_step=600)", {"sequences": 1, "block_length": 200}
    results = experiment.run(agents=["ideal-observer"], wrapper=wrapper, env=env, seeds=1, jobs=1)
    assert "reads a reward above 0" in results.failures[0][1]
