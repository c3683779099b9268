"""The trajectory study (10 reservoirs, 24 orientations) against ReservoirPy, each on one thread."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

from agents.reservoir import network
from evaluation.benchmarks.timing import Timing, measure_interleaved, time_call
from evaluation.config import build_config
from evaluation.running.batching import create_jobs
from evaluation.running.jobs import Job, run_job
from evaluation.running.planning import plan_runs
from evaluation.studies import reservoirpy_baseline as baseline
from evaluation.tasks.trajectory import UNSEEN_ORIENTATIONS


def time_trajectory_study(quick: bool) -> list[Timing]:
    """Time `run_job` for `esn-gain`, including its logging, against ReservoirPy, which logs nothing."""
    seed_count = 1 if quick else 10
    config = build_config(task="trajectory", agents=["esn-gain"], seeds=seed_count)
    jobs = create_jobs(plan_runs(config, "cpu"), 1, Job())
    targets = baseline.generate_targets(range(seed_count), UNSEEN_ORIENTATIONS)
    baseline.import_nodes()  # so that the timings exclude the import

    def run_jobs() -> None:
        for job in jobs:
            run_job(job)

    def run_baseline() -> None:
        for target in targets:
            baseline.measure_closed_loop_nmse(baseline.ReservoirPySettings(), target, config.env)

    with threadpool_limits(1):
        seconds, baseline_seconds = measure_interleaved(
            lambda: _time_uncached_call(run_jobs),
            lambda: _time_uncached_call(run_baseline),
            round_count=1 if quick else 3,
        )
    return [
        Timing(f"Trajectory study, {len(targets)} runs of esn-gain", seconds, baseline_seconds, baseline.NAME)
    ]


def _time_uncached_call(function: Callable[[], None]) -> float:
    """Clear the cache of `sample_standard_weights`, and return the duration of `function` in seconds."""
    network.sample_standard_weights.cache_clear()
    return time_call(function)
