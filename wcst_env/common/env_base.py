"""Base classes that implement Gymnasium's conventions for seeds, keywords and vector environments."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from wcst_env.common.errors import InputError
from wcst_env.common.fields import match_fields
from wcst_env.common.validation import match_choice, validate_integer

MAX_ENVS = 4_096


class UnknownKeywordError(InputError, TypeError):
    """An unknown keyword of `gym.make`. TorchRL retries without a keyword if it raises a `TypeError`."""


def build_options[T](cls: type[T], keywords: Mapping[str, Any]) -> T:
    """Return an instance of the options dataclass `cls`, built from the `keywords` of `gym.make`."""
    for key in keywords:
        try:
            match_fields(cls, {key: None}, "option")
        except InputError as error:
            raise UnknownKeywordError(f"Got an unexpected keyword argument {key!r}. {error}") from None
    return cls(**match_fields(cls, keywords, "option"))


def get_reset_options(options: Mapping[str, Any] | None, *names: str) -> list[Any]:
    """Return the value in `options` of each of `names`, or None. Any other key raises `InputError`."""
    values = {match_choice(key, names, "option of reset"): value for key, value in (options or {}).items()}
    return [values.get(name) for name in names]


def validate_seed(seed: Any) -> int | None:
    """Return `seed` as a non-negative Python int, or None if it is None."""
    return None if seed is None else validate_integer(seed, "A seed", 0, 2**128)


class SeededEnv(gym.Env):
    """The random state of one environment. A vector environment has one for each sub-environment."""

    episode_index = -1
    """The number of resets since the last reset with a `seed`, or -1 before the first reset."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reseed the generator if `seed` is given, and update `episode_index`."""
        super().reset(seed=validate_seed(seed))
        self.episode_index = self.episode_index + 1 if seed is None else 0


class NativeVectorEnv(VectorEnv):
    """A vector environment that returns the same values as `vectorization_mode="sync"` for the same calls.

    This class handles seeds, the time limit and automatic resets. A subclass implements the episodes, in
    `_start_episodes`, `_apply_actions` and `_observe_batch`.
    """

    def __init__(
        self,
        num_envs: int,
        max_episode_steps: int | None,
        observation_space: gym.Space,
        action_space: gym.Space,
    ) -> None:
        self.num_envs = validate_integer(num_envs, "num_envs", 1, MAX_ENVS)
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)
        self._step_limit = None
        if max_episode_steps is not None and max_episode_steps != -1:
            self._step_limit = validate_integer(max_episode_steps, "max_episode_steps", 1, 2**62)
        self._sub_envs = [SeededEnv() for _ in range(self.num_envs)]
        self._elapsed_steps = np.zeros(self.num_envs, np.int64)
        self._full_mask = np.ones(self.num_envs, bool)
        self._finished_indices: list[int] = []

    def _start_episodes(self, sub_envs: Mapping[int, SeededEnv], options: Mapping[str, Any] | None) -> None:
        """Start the next episode of each of `sub_envs`, which are keyed by their index."""
        raise NotImplementedError

    def _apply_actions(self, actions: Any, ignored_indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and terminations of `actions`. The caller then resets `ignored_indices`."""
        raise NotImplementedError

    def _observe_batch(self) -> tuple[Any, dict[str, np.ndarray]]:
        """Return new arrays of the observations and of each entry of `info`."""
        raise NotImplementedError

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset all sub-environments, or those that `options["reset_mask"]` selects."""
        seeds = self._expand_seed(seed)
        options = dict(options or {})
        mask = self._validate_mask(options.pop("reset_mask")) if "reset_mask" in options else self._full_mask
        self._reset_sub_envs({index: seeds[index] for index in mask.nonzero()[0].tolist()}, options)
        self._finished_indices = [index for index in self._finished_indices if not mask[index]]
        observations, info = self._observe_batch()
        for values in info.values():
            values[~mask] = 0
        return observations, _add_info_masks(info, mask)

    def step(self, actions: Any) -> Any:
        """Apply `actions`. A sub-environment that finished on the previous step is reset, with reward 0."""
        reset_indices = self._finished_indices
        rewards, terminated = self._apply_actions(actions, reset_indices)
        if self._step_limit:
            self._elapsed_steps += 1
        if reset_indices:
            self._reset_sub_envs(dict.fromkeys(reset_indices), None)
            rewards[reset_indices] = 0
            terminated[reset_indices] = False
        if self._step_limit:
            truncated = self._elapsed_steps >= self._step_limit
            finished = terminated | truncated
        else:
            truncated = np.zeros(self.num_envs, bool)
            finished = terminated
        self._finished_indices = finished.nonzero()[0].tolist()
        observations, info = self._observe_batch()
        return observations, rewards, terminated, truncated, _add_info_masks(info, self._full_mask)

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        """The generator of each sub-environment."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> Any:
        """The seed of each sub-environment."""
        return self.get_attr("np_random_seed")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return the attribute `name` of each environment, or the result of calling it with the arguments."""
        if name == "get_wrapper_attr":
            return self.call(*args, **kwargs)
        if name == "has_wrapper_attr":
            return (hasattr(self, *args, **kwargs),) * self.num_envs
        if name in ("reset", "step"):
            raise InputError(
                f"The environments advance together, so call({name!r}) is not supported. Use envs.{name}(), "
                "or create them with vectorization_mode='sync'."
            )
        if name == "render":
            return tuple(self.render() or ())
        if name.startswith("np_random"):
            return tuple(getattr(sub_env, name) for sub_env in self._sub_envs)
        attribute = getattr(self, f"single_{name}" if name.endswith("_space") else name)
        return (attribute(*args, **kwargs) if callable(attribute) else attribute,) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute `name` of each environment. Only `np_random` and its seed differ."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set the generator of each sub-environment. `name` must be "np_random"."""
        match_choice(name, ["np_random"], "attribute")
        generators = values if isinstance(values, list | tuple) else [values] * self.num_envs
        for sub_env, generator in zip(self._sub_envs, generators, strict=True):
            sub_env.np_random = generator

    def _reset_sub_envs(self, seeds: Mapping[int, int | None], options: Mapping[str, Any] | None) -> None:
        for index, seed in seeds.items():
            self._sub_envs[index].reset(seed=seed)
            self._elapsed_steps[index] = 0
        self._start_episodes({index: self._sub_envs[index] for index in seeds}, options)

    def _expand_seed(self, seed: Any) -> list[int | None]:
        """Return one seed for each sub-environment. A single `seed` gives consecutive seeds."""
        if not isinstance(seed, Iterable):
            first_seed = validate_seed(seed)
            return [None if first_seed is None else first_seed + index for index in range(self.num_envs)]
        seeds = [validate_seed(value) for value in seed]
        if len(seeds) != self.num_envs:
            raise InputError(
                f"Pass one seed, or one for each of the {self.num_envs} environments, not {len(seeds)}."
            )
        return seeds

    def _validate_mask(self, mask: Any) -> np.ndarray:
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.num_envs,) or not mask.any():
            raise InputError(f"reset_mask must be {self.num_envs} bools, at least one true, not {mask!r}.")
        if not mask.all() and any(sub_env.episode_index < 0 for sub_env in self._sub_envs):
            raise gym.error.ResetNeeded("Reset all environments once before you pass a partial reset_mask.")
        return mask


_get_mask_key = cache("_{}".format)


def _add_info_masks(info: dict[str, np.ndarray], mask: np.ndarray) -> dict[str, np.ndarray]:
    """Return `info` with a copy of `mask` under `_key` for each `key`, as Gymnasium requires."""
    masked_info = {}
    for key, values in info.items():
        masked_info[key] = values
        masked_info[_get_mask_key(key)] = mask.copy()
    return masked_info
