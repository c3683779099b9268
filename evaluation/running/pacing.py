"""Advancing the runs of a batch independently, so that none waits during another's context search."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from agents.arrays import get_namespace
from agents.interface import BatchAgent, Feedback
from evaluation.running.recorder import make_blank_rows
from wcst_env.env import validate_actions

WINDOW_LENGTH = 256
"""The maximum number of trials after which the runs are synchronised."""


class _StepResult(NamedTuple):
    """The result of `VectorEnv.step` if every run takes the action 1."""

    observations: Any
    yes_rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, Any]


class _CompletedTrial(NamedTuple):
    """One trial of all runs, waiting to be replayed."""

    actions: np.ndarray
    step_result: _StepResult
    diagnostics: dict[str, np.ndarray]


class WindowReplayer(BatchAgent):
    """Advances each run independently through a window of trials, then replays the results to the run loop.

    The loop uses one instance as both its agent and its environment. The task's observations must not depend
    on the actions, and one of the actions 0 and 1 must have the reward 1 and the other 0.

    The runs begin at `step`. A window ends at each multiple of `checkpoint_interval`, so that the agent's
    state matches the log there.
    """

    def __init__(
        self,
        env: VectorEnv,
        agent: BatchAgent,
        privileges: tuple[str, ...],
        step: int,
        checkpoint_interval: int,
    ) -> None:
        self._env = env
        self._agent = agent
        self._privileges = privileges
        self._env_step = step
        self._checkpoint_interval = checkpoint_interval
        self._has_ended = np.zeros(env.num_envs, bool)
        self._pending_trials: deque[_CompletedTrial] = deque()

    def begin(self, feedback: Feedback) -> None:
        """Pass the first `feedback` to the agent."""
        self._agent.begin(feedback)

    def act(self, observations: Any) -> np.ndarray:
        """Return the actions of the next completed trial, after running a new window if none is left."""
        if not self._pending_trials:
            self._run_window(observations)
        self._current_trial = self._pending_trials.popleft()
        return self._current_trial.actions

    def step(self, actions: np.ndarray) -> Any:
        """Return what the environment would have returned for `actions` in the current trial."""
        observations, yes_rewards, terminated, truncated, info = self._current_trial.step_result
        return observations, _compute_rewards(actions, yes_rewards), terminated, truncated, info

    def observe(self, feedback: Feedback) -> None:
        """Ignore `feedback`, which the agent has already received during the window."""

    def diagnostics(self) -> Mapping[str, np.ndarray]:
        """Return the agent's diagnostics of the current trial."""
        return self._current_trial.diagnostics

    def _run_window(self, first_observations: Any) -> None:
        """Run the agent through the window that begins with `first_observations`, and queue its trials."""
        results = self._prefetch_steps()
        images = get_namespace(first_observations).stack(
            [first_observations, *(result.observations for result in results)]
        )
        images = images.reshape(-1, *images.shape[2:])  # indexed by trial * run_count + run
        yes_rewards = np.array([result.yes_rewards for result in results])
        done = np.array([result.terminated | result.truncated for result in results])
        privileged = {name: np.array([result.info[name] for result in results]) for name in self._privileges}

        run_count, window_length = self._env.num_envs, len(results)
        run_indices = np.arange(run_count)
        trial_indices = np.zeros(run_count, int)
        is_new_trial = np.ones(run_count, bool)
        # A run that has finished the window keeps writing into an extra last row.
        logged_actions = np.zeros((window_length + 1, run_count), np.int64)
        diagnostics: dict[str, np.ndarray] = {}
        while (is_active := trial_indices < window_length).any():
            actions = self._agent.act(images[trial_indices * run_count + run_indices])
            actions = validate_actions(actions, run_count)
            # Only the first action of a trial is logged. The later ones belong to the context search.
            logged_actions[trial_indices[is_new_trial], run_indices[is_new_trial]] = actions[is_new_trial]
            index = np.minimum(trial_indices, window_length - 1), run_indices
            feedback = Feedback(
                _compute_rewards(actions, yes_rewards[index]),
                None,
                done[index],
                {name: values[index] for name, values in privileged.items()},
                actions,
            )
            is_new_trial = self._agent.ponder(feedback, is_active) & is_active
            for name, values in self._agent.diagnostics().items():
                if name not in diagnostics:
                    diagnostics[name] = make_blank_rows(window_length + 1, values)
                diagnostics[name][trial_indices, run_indices] = values
            trial_indices = trial_indices + is_new_trial

        for trial, result in enumerate(results):
            trial_diagnostics = {name: rows[trial] for name, rows in diagnostics.items()}
            self._pending_trials.append(_CompletedTrial(logged_actions[trial], result, trial_diagnostics))

    def _prefetch_steps(self) -> list[_StepResult]:
        """Step the environment through the next window with the action 1."""
        yes_actions = np.ones(self._env.num_envs, np.int64)
        steps_to_checkpoint = self._checkpoint_interval - self._env_step % self._checkpoint_interval
        results = []
        for _ in range(min(WINDOW_LENGTH, steps_to_checkpoint)):
            result = _StepResult(*self._env.step(yes_actions))
            results.append(result)
            self._has_ended |= result.terminated | result.truncated
            if self._has_ended.all():
                break
        self._env_step += len(results)
        return results


def _compute_rewards(actions: np.ndarray, yes_rewards: np.ndarray) -> np.ndarray:
    """Return the rewards of `actions`, given the rewards `yes_rewards` of the action 1."""
    return (actions == yes_rewards).astype(np.float64)
