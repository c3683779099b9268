"""Batches of runs and rendering on a GPU. Jobs run in this process, so the timings exclude start-up."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import agents
from evaluation.benchmarks.timing import Timing, time_call
from evaluation.config import build_config
from evaluation.running.batching import create_jobs
from evaluation.running.jobs import Job, run_job
from evaluation.running.planning import plan_runs
from evaluation.tasks.wcst import ENV_ID, PAPER_AGENTS

SEED_COUNT = 10
UNBATCHED_AGENTS = ("winn-recall", "hmm", "cnn-readout", "cnn-finetune", "recurrent-ppo", "ppo")


class BatchPerceptron(agents.BatchAgent):
    """A user's batched agent: one perceptron for each run, on the frozen backbone's features."""

    def __init__(self, batch: agents.Batch, settings: Any) -> None:
        self._weights = torch.zeros(len(batch), 1024, device=batch.device)

    def act(self, observations: torch.Tensor) -> torch.Tensor:
        """Return whether each run's logit is positive."""
        self._features = agents.features(observations)
        self._signs = 2 * ((self._weights * self._features).sum(1) > 0) - 1
        return self._signs > 0

    def observe(self, feedback: agents.Feedback) -> None:
        """Apply the perceptron rule to the runs whose reward is 0."""
        self._weights -= (self._signs * (1 - feedback.reward))[:, None] * self._features


def time_batches(quick: bool) -> list[Timing]:
    """Time a GPU batch of `SEED_COUNT` seeds against sequential runs, extrapolated from one seed."""
    batched_agents: dict[str, Any] = {
        "WiNN by channel": "winn(modulation='channel')",
        "A plug-in": BatchPerceptron,
    }
    if not quick:
        batched_agents["WiNN on ResNet-18"] = "winn(backbone='resnet18')"
    seed_count = 2 if quick else SEED_COUNT
    pretraining = "untrained" if quick else "pretrained"
    timings = []
    for name, agent in batched_agents.items():
        batch_seconds = _time_runs([agent], seed_count, "cuda", pretraining, quick)
        sequential_seconds = seed_count * _time_runs([agent], 1, "cuda", pretraining, quick)
        timings.append(
            Timing(f"{name}, {seed_count} seeds", batch_seconds, sequential_seconds, "One after another")
        )
    return timings


def time_context_search(quick: bool) -> list[Timing]:
    """Time search-intensive runs on the GPU against two CPU cores, extrapolated from one seed and core."""
    seed_count = 2 if quick else SEED_COUNT
    timings = []
    for name, pretraining, error_rate in (
        ("untrained", "untrained", 0),
        ("false-feedback", "pretrained", 0.1),
    ):
        time_agents = partial(
            _time_runs, PAPER_AGENTS, pretraining=pretraining, quick=quick, false_feedback=error_rate
        )
        gpu_seconds = time_agents(seed_count, "cuda")
        cpu_seconds = time_agents(1, "cpu") * seed_count / 2
        label = f"{len(PAPER_AGENTS) * seed_count} {name} runs in a batch"
        timings.append(Timing(label, gpu_seconds, cpu_seconds, "Two CPU cores"))
    return timings


def time_unbatched_agents(quick: bool) -> list[Timing]:
    """Time one run of each of `UNBATCHED_AGENTS` on the GPU against one CPU core."""
    pretraining = "untrained" if quick else "pretrained"
    timings = []
    for name in UNBATCHED_AGENTS:
        gpu_seconds = _time_runs([name], 1, "cuda", pretraining, quick, block_length=50)
        cpu_seconds = _time_runs([name], 1, "cpu", pretraining, quick, block_length=50)
        timings.append(Timing(f"One run of `{name}`", gpu_seconds, cpu_seconds, "One CPU core"))
    return timings


def time_rendering(quick: bool) -> list[Timing]:
    """Time one image of a large vector environment on the GPU against one CPU core."""
    env_count = 4 if quick else 4096
    step_count = 3 if quick else 400

    def time_image(**options: Any) -> float:
        env = gym.make_vec(ENV_ID, env_count, **options)
        actions = np.zeros(env_count, int)
        env.reset(seed=0)[0].max().item()

        def run_steps() -> None:
            for _ in range(step_count):
                images = env.step(actions)[0]
            images.max().item()  # synchronises with the device

        return time_call(run_steps) / step_count / env_count

    gpu_seconds = time_image(asarray=partial(torch.as_tensor, device="cuda"))
    label = f"An image of `gym.make_vec` with {env_count:,} environments"
    return [Timing(label, gpu_seconds, time_image(), "One CPU core")]


def _time_runs(
    agent_specs: Sequence[Any], seed_count: int, device: str, pretraining: str, quick: bool, **env: Any
) -> float:
    """Return the seconds for four sequences, after a two-trial warm-up that pretrains and loads kernels.

    With `quick`, return the seconds of the warm-up.
    """

    def time_jobs(**length_options: Any) -> float:
        config = build_config(
            agents=agent_specs, seeds=seed_count, pretraining=pretraining, env=env | length_options
        )
        jobs = create_jobs(plan_runs(config, device), 1, Job())
        with threadpool_limits(1):
            return time_call(lambda: [run_job(job) for job in jobs])

    warm_up_seconds = time_jobs(sequences=1, order=(0, 1), block_length=1)
    return warm_up_seconds if quick else time_jobs(sequences=4)
