"""Grouping runs into jobs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from agents.devices import is_gpu
from agents.interface import MAX_GPU_BATCH_SIZE
from evaluation.running.jobs import Job
from evaluation.running.recorder import MAX_RECORDED_VALUES
from evaluation.running.runs import Run


def create_jobs(
    runs: Sequence[Run], worker_count: int, template: Job, checkpoint_steps: Mapping[str, int] = {}
) -> list[Job]:
    """Split `runs` into copies of `template`, of similar size, for `worker_count` workers.

    `checkpoint_steps` maps a run key to the step of its checkpoint. All runs of a job have the same step.
    """
    groups: defaultdict[object, list[Run]] = defaultdict(list)
    for run in runs:
        # An intervention may keep state in its module, so each of its runs needs a process.
        if run.agent.spec.batched and not run.agent.intervention:
            groups[run.batch_key, run.device, checkpoint_steps.get(run.key, 0)].append(run)
        else:
            groups[run.key].append(run)
    first_jobs, later_jobs = [], []
    for group in groups.values():
        group.sort(key=lambda run: run.seed)
        job_count = max(_count_jobs(group, worker_count), _count_jobs_for_recording(group))
        bounds = [len(group) * index // job_count for index in range(job_count + 1)]
        jobs = [replace(template, runs=tuple(group[start:stop])) for start, stop in pairwise(bounds)]
        first_jobs.append(jobs[0])
        later_jobs.extend(jobs[1:])
    # The jobs of one group would wait for the same pretraining, so one job of each group is started first.
    return _sort_single_runs_first(first_jobs) + _sort_single_runs_first(later_jobs)


def _count_jobs(group: Sequence[Run], worker_count: int) -> int:
    """Return the number of jobs for `group`, whose runs could all share one batch."""
    traits = group[0].agent.spec.traits
    # With an infinite `gpu_from`, a large batch is no faster and may be rejected, so `cpu_batch` applies.
    if not traits.cpu_batch or (is_gpu(group[0].device) and traits.gpu_from < math.inf):
        return math.ceil(len(group) / MAX_GPU_BATCH_SIZE)
    jobs_per_worker = math.ceil(len(group) / traits.cpu_batch / worker_count)
    return min(jobs_per_worker * worker_count, len(group))


def _count_jobs_for_recording(group: Sequence[Run]) -> int:
    """Return the fewest jobs for `group` of which none records more than `MAX_RECORDED_VALUES`."""
    values_per_run = group[0].agent.recorded_size * group[0].scenario.step_count
    runs_per_job = max(MAX_RECORDED_VALUES // max(values_per_run, 1), 1)
    return math.ceil(len(group) / runs_per_job)


def _sort_single_runs_first(jobs: Sequence[Job]) -> list[Job]:
    """Return `jobs` with those of one run first, because unbatched agents are the slowest."""
    return sorted(jobs, key=lambda job: len(job.runs) > 1)
