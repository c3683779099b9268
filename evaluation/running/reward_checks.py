"""Validation of a wrapper's rewards for the built-in card-sorting agents, which use only a reward's sign."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from agents.spec import AgentSpec
from evaluation.running.wrapping import TASK_REWARD
from evaluation.tasks import TaskDefinition
from wcst_env.common.errors import InputError

_AGENTS_WITHOUT_THRESHOLD = ("ppo", "random", "oracle")
"""Agents that maximise the reward as a number, or ignore it."""
_PROBE_STEP_COUNT = 512
_MIN_SEPARATION_LOSS = 0.2
_FALSE_ALARM_RATE = 1e-6


def reads_reward_sign(agent: AgentSpec, task: TaskDefinition[Any]) -> bool:
    """Return whether `agent` interprets a reward above 0 as correct, and any other as incorrect."""
    is_builtin_learner = agent.builtin is not None and agent.kind not in _AGENTS_WITHOUT_THRESHOLD
    return task.has_binary_reward and (is_builtin_learner or agent.uses_choice_adapter)


def probe_reward_signs(env: VectorEnv, agent: AgentSpec) -> None:
    """Step `env`, a wrapped vector environment of size 1, with random actions and check its rewards."""
    task_rewards, wrapped_rewards = [], []
    needs_reset = True
    for step, actions in enumerate(np.random.default_rng(0).integers(2, size=(_PROBE_STEP_COUNT, 1))):
        if needs_reset:
            env.reset(seed=step)
        _, rewards, terminated, truncated, info = env.step(actions)
        task_rewards.append(info[TASK_REWARD][0])
        wrapped_rewards.append(rewards[0])
        needs_reset = terminated[0] or truncated[0]
    check_reward_signs(task_rewards, wrapped_rewards, agent)
    # Under reversed or noisy feedback no threshold separates the answers, so the check above passes.
    lowest, highest = min(wrapped_rewards), max(wrapped_rewards)
    if lowest < highest and (lowest > 0 or highest <= 0):
        raise InputError(
            f"The wrapper's rewards range from {lowest:.3g} to {highest:.3g}, but {agent.label} reads a "
            "reward above 0 as right and any other as wrong, so all would mean the same. Shift the rewards "
            "so that 0 separates the two, or run ppo or your own agent."
        )


def check_reward_signs(task_rewards: ArrayLike, wrapped_rewards: ArrayLike, agent: AgentSpec) -> None:
    """Raise `InputError` if `agent` would misread `wrapped_rewards`, which replace `task_rewards`.

    The error is raised for NaN, or if Youden's index of the threshold 0 is below that of the best threshold
    by more than both `_MIN_SEPARATION_LOSS` and the sampling error. A wrapper that reverses, delays or
    withholds feedback passes, because no other threshold is better.
    """
    is_correct = np.asarray(task_rewards) > 0
    rewards = np.asarray(wrapped_rewards, float)
    if np.isnan(rewards).any():
        raise InputError(
            f'The wrapper returns the reward NaN, which {agent.label} would read as "wrong". Return a number.'
        )
    right = np.sort(rewards[is_correct])
    wrong = np.sort(rewards[~is_correct])
    thresholds = np.unique(rewards)[:-1]
    if not (len(right) and len(wrong) and len(thresholds)):
        return
    # Youden's index of each threshold: the true positive rate minus the false positive rate. 0 comes first.
    right_cdf, wrong_cdf = (
        np.searchsorted(values, [0, *thresholds], side="right") / len(values) for values in (right, wrong)
    )
    separations = np.abs(wrong_cdf - right_cdf)
    # The Kolmogorov-Smirnov bound on the index that unrelated rewards have by chance.
    chance_bound = math.sqrt(-math.log(_FALSE_ALARM_RATE) / 2 * (1 / len(right) + 1 / len(wrong)))
    if separations.max() - separations[0] > max(_MIN_SEPARATION_LOSS, chance_bound):
        raise InputError(
            f"The wrapper's median reward is {np.median(right):.3g} for a right answer and "
            f"{np.median(wrong):.3g} for a wrong one, but {agent.label} reads a reward above 0 as right and "
            f"any other as wrong. It would misread {right_cdf[0]:.0%} of the right answers and "
            f"{1 - wrong_cdf[0]:.0%} of the wrong ones. Shift the rewards so that 0 separates the two, or "
            "run ppo or your own agent."
        )
