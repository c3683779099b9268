"""The card-sorting environment, against Minigrid and against its own renderer without the kernel."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from evaluation.benchmarks.timing import Timing, measure_interleaved, time_call
from evaluation.tasks.wcst import ENV_ID
from wcst_env import render
from wcst_env.common.errors import require_extra
from wcst_env.factors import IMAGE_SHAPE
from wcst_env.rendering import renderer

ENV_COUNT = 64
SHORT_EPISODE_LENGTH = 12
SHORT_EPISODE_OPTIONS: dict[str, dict[str, Any]] = {
    "3 blocks of 4": {"rules_per_episode": 3, "sequences": 1, "block_length": 4},
    "a time limit of 12": {"max_episode_steps": SHORT_EPISODE_LENGTH},
    "12 blocks of 1": {"sequences": 1, "block_length": 1},
}
_MINIGRID_NAME = "Minigrid, partial RGB"


class _NumpyImageSource:
    """An image source that renders with NumPy instead of the Numba kernel."""

    batch_size = renderer.Renderer.batch_size
    fingerprint = renderer.VERSION

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        tables = renderer.get_renderer()
        images = np.empty((len(factors), *IMAGE_SHAPE), np.uint8)
        return renderer.sum_layers(tables.bands, tables.layers, factors, images, renderer.CHUNK_SIZE)


def time_long_episodes(quick: bool) -> list[Timing]:
    """Time one step per environment of `gym.make` and `gym.make_vec`, with default options."""
    scale = 1 if quick else 20
    numpy_env = gym.make_vec(ENV_ID, ENV_COUNT)
    numpy_env.source = _NumpyImageSource()  # type: ignore[attr-defined]
    single_seconds, vector_seconds, factor_seconds, numpy_seconds, minigrid_seconds = measure_interleaved(
        _create_step_timer(gym.make(ENV_ID), 1000 * scale),
        _create_step_timer(gym.make_vec(ENV_ID, ENV_COUNT), 40 * scale),
        _create_step_timer(gym.make_vec(ENV_ID, ENV_COUNT, observation="factors"), 40 * scale),
        _create_step_timer(numpy_env, 40 * scale),
        _create_step_timer(_make_minigrid(), 100 * scale),
        round_count=5,
    )
    vector_label = f"A step of each of {ENV_COUNT} in `gym.make_vec`"
    return [
        Timing("A step of `gym.make`", single_seconds, minigrid_seconds, _MINIGRID_NAME),
        Timing(vector_label, vector_seconds, minigrid_seconds, _MINIGRID_NAME),
        Timing(vector_label, vector_seconds, numpy_seconds, "Drawn by NumPy"),
        Timing(
            'The same with `observation="factors"`', factor_seconds, numpy_seconds, "Images drawn by NumPy"
        ),
    ]


def time_short_episodes(quick: bool) -> list[Timing]:
    """Time a trial in episodes of `SHORT_EPISODE_LENGTH` trials, including the amortised cost of resets."""
    episode_count = 2 if quick else 30
    trial_count = episode_count * SHORT_EPISODE_LENGTH
    vector_step_count = trial_count + episode_count  # a vector environment spends one step on each reset
    timings = []
    for name, options in SHORT_EPISODE_OPTIONS.items():
        single_seconds, vector_seconds, minigrid_seconds = measure_interleaved(
            _create_step_timer(gym.make(ENV_ID, **options), 10 * trial_count),
            _create_step_timer(gym.make_vec(ENV_ID, ENV_COUNT, **options), vector_step_count),
            _create_step_timer(_make_minigrid(max_steps=SHORT_EPISODE_LENGTH), 2 * trial_count),
            round_count=5,
        )
        vector_seconds *= vector_step_count / trial_count
        timings += [
            Timing(
                f"A trial in episodes of {name}, `gym.make`", single_seconds, minigrid_seconds, _MINIGRID_NAME
            ),
            Timing("The same in `gym.make_vec`", vector_seconds, minigrid_seconds, _MINIGRID_NAME),
        ]
    return timings


def _make_minigrid(**options: Any) -> gym.Env:
    with require_extra("benchmark"):
        from minigrid.wrappers import RGBImgPartialObsWrapper
    return RGBImgPartialObsWrapper(gym.make("MiniGrid-Empty-8x8-v0", **options))


def _create_step_timer(env: Any, step_count: int) -> Callable[[], float]:
    """Return a function that steps `env` `step_count` times and returns seconds per step and environment."""
    # Load the rendering kernel now, so that the timer excludes it.
    from wcst_env.rendering import render_kernel  # noqa: F401

    render([[0] * 6])
    shape = (step_count, env.num_envs) if isinstance(env, gym.vector.VectorEnv) else step_count
    # Minigrid's other actions have no effect in an empty room.
    action_count = 3 if env.spec.id.startswith("MiniGrid") else 2
    actions = np.random.default_rng(0).integers(action_count, size=shape)

    def run_steps() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated is True or truncated is True:  # a vector environment returns arrays, and autoresets
                env.reset()

    def time_step() -> float:
        env.reset(seed=0)
        return time_call(run_steps) / actions.size

    return time_step
