"""The overheads of the run loop and of start-up."""

import statistics
import tempfile
from typing import Any

import gymnasium as gym
import numpy as np

from agents import Feedback
from agents.adapters import BatchAgentAdapter
from evaluation.benchmarks.timing import (
    COMPARE_SCRIPT,
    Timing,
    measure_interleaved,
    measure_process,
    time_call,
)
from evaluation.running.loop import run_episodes
from evaluation.running.recorder import Recorder
from evaluation.tasks.wcst import ENV_ID


class _NoOpAgent:
    """An agent that always answers 0 and ignores feedback."""

    def act(self, observation: Any) -> int:
        return 0

    def observe(self, feedback: Feedback) -> None:
        pass


def time_run_loop(quick: bool) -> list[Timing]:
    """Time the per-step overhead of `run_episodes` and `Recorder`, relative to `env.step` alone."""
    block_length = 20 if quick else 800
    step_count = 12 * block_length
    env = gym.make_vec(ENV_ID, 1, sequences=1, block_length=block_length)
    action = np.zeros(1, int)

    def run_environment() -> None:
        env.reset(seed=0)
        for _ in range(step_count):
            env.step(action)

    def run_recorded_episode() -> None:
        recorder = Recorder(1)
        agent = BatchAgentAdapter(_NoOpAgent(), env.single_action_space)
        run_episodes(env, env.reset(seed=0), agent, (), recorder, 200, lambda: None)
        recorder.build_tables()

    env_seconds, total_seconds = measure_interleaved(
        lambda: time_call(run_environment) / step_count,
        lambda: time_call(run_recorded_episode) / step_count,
        round_count=15,
    )
    label = "The runner's overhead a step, with a trivial plug-in"
    return [Timing(label, total_seconds - env_seconds, env_seconds, "The environment's step")]


def time_start_up(quick: bool) -> list[Timing]:
    """Time new processes that run `compare.py --help`, the first `reset`, and a 12-trial comparison."""
    repeat_count = 1 if quick else 5
    make_env_code = f"import gymnasium; gymnasium.make('wcst_env:{ENV_ID}').reset(seed=0)"
    timings = []
    with tempfile.TemporaryDirectory() as directory:
        # Each repeat has a new seed, so that it cannot reuse stored runs.
        first_trials_code = (
            "import time; from evaluation.experiment import run; run(env=dict(sequences=1, block_length=1), "
            f"first_seed=time.time_ns() % 10**9, out={directory!r})"
        )
        commands = {
            "`compare.py --help`": (COMPARE_SCRIPT, "--help"),
            "Python, imports, `gym.make` and `reset`": ("-c", make_env_code),
            "The default comparison's first 12 trials, run and stored": ("-c", first_trials_code),
        }
        for label, arguments in commands.items():
            measure_process(*arguments)  # warms the caches
            seconds = statistics.median(measure_process(*arguments).seconds for _ in range(repeat_count))
            timings.append(Timing(label, seconds))
    return timings
