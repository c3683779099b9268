"""Benchmarks of the WiNN agents against `PlainLoop`, an unbatched eager PyTorch implementation.

The plain loop would take hours for a whole study, so its time is extrapolated. Its costs per trial and per
context update are sampled before and after the study, and multiplied by the study's counts of each.
"""

import tempfile
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

import agents
from evaluation.benchmarks.plain import PlainLoop
from evaluation.benchmarks.timing import Timing, measure_comparison, measure_interleaved
from evaluation.tasks.wcst import ENV_ID, PAPER_AGENTS
from wcst_env.common import notation

_BASELINE_NAME = "The plain loop"
_WARM_UP_TRIALS = 10
"""The number of initial trials that are not timed, because they load kernels."""
_BLOCKS_PER_SEQUENCE = 12
_SEQUENCE_COUNT = 12


class _UnitCosts(NamedTuple):
    """The plain loop's seconds for a trial without context updates, and for each context update."""

    trial_seconds: float
    update_seconds: float


def time_pretrained_study(quick: bool) -> list[Timing]:
    """Time the default comparison on the CPU."""
    return [_time_study("4 pretrained agents", PAPER_AGENTS, 3, "cpu", quick)]


def time_untrained_study(quick: bool) -> list[Timing]:
    """Time the default comparison on the CPU with untrained agents, which make more context updates."""
    return [_time_study("4 untrained agents", PAPER_AGENTS, 3, "cpu", quick, pretraining="untrained")]


def time_gpu_study(quick: bool) -> list[Timing]:
    """Time the default comparison with 10 seeds on the GPU."""
    return [_time_study("4 pretrained agents", PAPER_AGENTS, 10, "cuda", quick)]


def time_changed_model(quick: bool) -> list[Timing]:
    """Time a subclass of WiNN without and with a C++ compiler, each from an empty TorchInductor cache."""
    settings: dict[str, Any] = {"model": f"{__package__}.changed_model:RectifiedWiNN"}
    if quick:
        settings["pretraining_steps"] = 10
    seed_count = 2 if quick else 8
    compiler_variables = {"a changed WiNN, with no C++ compiler": {"CXX": "missing"}, "a changed WiNN": {}}
    timings = []
    for description, variables in compiler_variables.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = variables | {"TORCHINDUCTOR_CACHE_DIR": cache_directory}
            timings.append(
                _time_study(description, ["winn"], seed_count, "cpu", quick, environment, **settings)
            )
    return timings


def time_single_agent(quick: bool) -> list[Timing]:
    """Time a trial of one `winn` in a user's loop on one thread, on the kernels and on autograd."""
    env = gym.make(ENV_ID)
    trial_count = 30 if quick else 2400
    _time_trials(agents.make("winn", env), env, _WARM_UP_TRIALS)

    def time_mean_trial(agent: Any) -> float:
        return _time_trials(agent, env, trial_count)[:, 0].mean()

    with threadpool_limits(1):
        kernel_seconds, autograd_seconds, plain_seconds = measure_interleaved(
            lambda: time_mean_trial(agents.make("winn", env)),
            lambda: time_mean_trial(agents.make("winn", env, kernels=False)),
            lambda: time_mean_trial(PlainLoop("winn")),
        )
    return [
        Timing(
            "A trial of one `winn` in a user's loop, one core", kernel_seconds, plain_seconds, _BASELINE_NAME
        ),
        Timing(
            "The same on autograd, as a changed WiNN runs", autograd_seconds, plain_seconds, _BASELINE_NAME
        ),
    ]


def time_recall_agent(quick: bool) -> list[Timing]:
    """Time a comparison of `winn-recall` against the same comparison of `winn`."""
    block_arguments = ("--env.block-length", 2) if quick else ("--env.block-length-jitter", 400)
    arguments = ("--device", "cpu", "--seeds", 2, *block_arguments)
    recall, _ = measure_comparison("--agents", "winn-recall", *arguments)
    winn, _ = measure_comparison("--agents", "winn", *arguments)
    label = "`compare.py` with `winn-recall`, 2 seeds"
    return [Timing(label, recall.seconds, winn.seconds, "`winn`", recall.peak_bytes)]


def _time_study(
    description: str,
    agent_names: Sequence[str],
    seed_count: int,
    device: str,
    quick: bool,
    environment: Mapping[str, str] = {},
    **settings: Any,
) -> Timing:
    """Time `compare.py` under the extra `environment` variables, against the extrapolated plain loop.

    The agent `settings` apply to each of `agent_names`, in both `compare.py` and `PlainLoop`.
    """
    block_length = 2 if quick else 800
    sample_trial_count = 30 if quick else 3600 // len(agent_names)
    agent_specs = [notation.format_call(name, settings) for name in agent_names]
    arguments = ("--agents", *agent_specs, "--device", device, "--seeds", seed_count)
    # A minimal comparison fills the caches of tables, weights and kernels.
    measure_comparison(*arguments, "--env.block-length", 1, "--env.sequences", 1)

    costs_before = _sample_plain_costs(agent_names, device, sample_trial_count, **settings)
    usage, summary = measure_comparison(*arguments, "--env.block-length", block_length, **environment)
    costs_after = _sample_plain_costs(agent_names, device, sample_trial_count, **settings)

    costs = _UnitCosts(*np.mean([costs_before, costs_after], axis=0))
    sequence_length = _BLOCKS_PER_SEQUENCE * block_length
    trial_count = len(summary) * sequence_length  # the summary has a row for each sequence of each run
    update_count = summary["context_updates"].sum()
    plain_seconds = float(trial_count * costs.trial_seconds + update_count * costs.update_seconds)
    run_length = _SEQUENCE_COUNT * sequence_length
    label = f"`compare.py` on {device}: {description}, {seed_count} seeds, {run_length:,} trials"
    return Timing(label, usage.seconds, plain_seconds, _BASELINE_NAME, usage.peak_bytes)


def _sample_plain_costs(
    agent_names: Sequence[str], device: str, trial_count: int, **settings: Any
) -> _UnitCosts:
    """Return the `_UnitCosts` of `PlainLoop`. On the CPU, use the faster of one thread and all threads."""
    env = gym.make(ENV_ID, order="fixed")
    thread_limits = (1, None) if device == "cpu" else (None,)
    costs = []
    for thread_limit in thread_limits:
        with threadpool_limits(thread_limit):
            samples = [
                _time_trials(PlainLoop(name, device, **settings), env, trial_count) for name in agent_names
            ]
        seconds, update_counts = np.concatenate([sample[_WARM_UP_TRIALS:] for sample in samples]).T
        trial_seconds = seconds[update_counts == 0].mean()
        search_seconds = (seconds[update_counts > 0] - trial_seconds).sum()
        costs.append(_UnitCosts(trial_seconds, search_seconds / max(update_counts.sum(), 1)))
    return min(costs)


def _time_trials(agent: Any, env: gym.Env, trial_count: int) -> np.ndarray:
    """Return a (`trial_count`, 2) array of each trial's seconds and context updates, in a user's loop.

    Updates are counted only for a `PlainLoop`, and are 0 for any other `agent`.
    """
    observation, _ = env.reset(seed=0)
    rows = []
    for _ in range(trial_count):
        start_time = perf_counter()
        observation, reward, terminated, _, info = env.step(agent.act(observation))
        agent.observe(agents.Feedback(reward, observation, terminated, info))
        seconds = perf_counter() - start_time
        rows.append((seconds, agent.context_update_count if isinstance(agent, PlainLoop) else 0))
    return np.array(rows)
