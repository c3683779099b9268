"""Card sorting on precomputed features, as a native stable-baselines3 vector environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.vec_env import VecEnv

SHORT_BLOCK_LENGTH = 50
"""The mean block length of most streams. Short blocks provide many switches to learn from."""
LONG_BLOCK_LENGTH = 800
"""The mean block length of the other streams. Long blocks train the hidden state to be stable."""
LONG_STREAM_FRACTION = 0.25
ERROR_EXPONENT = 3
"""A rule is sampled in proportion to this power of its error rate."""
ERROR_WINDOW = 2_000
"""The time constant, in trials, of the moving average of a rule's error rate."""


class MetaTrainingEnv(VecEnv):
    """Endless streams of balanced blocks, whose rules and lengths are random.

    An observation is [features, previous features, previous action, previous reward], the last two as -1 or
    1. No episode ends, so the hidden state is trained over as many steps as an experiment has.
    """

    render_mode = None

    def __init__(self, features: np.ndarray, labels: np.ndarray, stream_count: int, rng: np.random.Generator):
        """Sample images from `features` (images, size), with the boolean `labels` (rules, images)."""
        super().__init__(stream_count, Box(-np.inf, np.inf, (2 * features.shape[1] + 2,)), Discrete(2))
        self._features = features
        self._rng = rng
        self._images_by_label = np.argsort(labels, axis=1, kind="stable").astype(np.int32)
        rule_count, image_count = labels.shape
        self._label_bounds = np.array(
            [[0, negative_count, image_count] for negative_count in (~labels).sum(axis=1)]
        )
        """In a rule's row of `_images_by_label`, label l spans the columns bounds[l] to bounds[l + 1]."""
        has_long_blocks = np.arange(stream_count) < LONG_STREAM_FRACTION * stream_count
        self._hazards = 1 / np.where(has_long_blocks, LONG_BLOCK_LENGTH, SHORT_BLOCK_LENGTH)
        self._infos: list[dict[str, Any]] = [{} for _ in range(stream_count)]
        self.error_rates = np.full(rule_count, 0.5)
        """For each rule, a moving average of the fraction of incorrect answers."""

    def reset(self) -> np.ndarray:
        """Sample a rule for each stream, and return the first observations."""
        self._rules = self._rng.integers(len(self.error_rates), size=self.num_envs)
        self._current_features = np.zeros((self.num_envs, self._features.shape[1]), np.float32)
        return self._sample_observations(np.zeros((self.num_envs, 2), np.float32))

    def step_async(self, actions: np.ndarray) -> None:
        """Store `actions` for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> Any:
        """Reward the stored actions, switch rules at random, and sample the next observations."""
        rewards = (self._actions == self._labels).astype(np.float32)
        residuals = np.bincount(
            self._rules, 1 - rewards - self.error_rates[self._rules], len(self.error_rates)
        )
        self.error_rates += residuals / max(ERROR_WINDOW, self.num_envs)
        is_switching = self._rng.random(self.num_envs) < self._hazards
        weights = (self.error_rates + 0.01) ** ERROR_EXPONENT
        self._rules[is_switching] = self._rng.choice(
            len(weights), is_switching.sum(), p=weights / weights.sum()
        )
        actions_and_rewards = 2 * np.stack([self._actions, rewards], axis=1, dtype=np.float32) - 1
        return (
            self._sample_observations(actions_and_rewards),
            rewards,
            np.zeros(self.num_envs, bool),
            self._infos,
        )

    def _sample_observations(self, actions_and_rewards: np.ndarray) -> np.ndarray:
        """Sample a label and then an image with that label for each stream, and return the observations."""
        rules = self._rules
        self._labels = labels = self._rng.integers(2, size=self.num_envs)
        indices = self._rng.integers(self._label_bounds[rules, labels], self._label_bounds[rules, labels + 1])
        previous_features = self._current_features
        self._current_features = self._features[self._images_by_label[rules, indices]]
        return np.concatenate([self._current_features, previous_features, actions_and_rewards], axis=1)

    # The remaining VecEnv methods address sub-environments, of which there are none.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return this object's attribute `attr_name` once for each stream."""
        return [getattr(self, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Raise `NotImplementedError`: the streams have no separate attributes."""
        raise NotImplementedError

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Raise `NotImplementedError`: the streams have no separate methods."""
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """Return False for each stream."""
        return [False] * self.num_envs

    def close(self) -> None:
        """Do nothing, since the environment holds no resources."""
