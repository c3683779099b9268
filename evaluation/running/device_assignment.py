"""Choosing the device of each run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evaluation.config import Config
from evaluation.running.planning import plan_runs
from evaluation.running.runs import Run
from evaluation.running.workers import Workers
from evaluation.storage.checkpoints import get_checkpoint_path
from evaluation.storage.directories import get_runs_directory


def assign_devices(config: Config, workers: Workers) -> list[Run]:
    """Plan the runs of `config`, each with its device.

    If `config.device` is "auto", `workers` are probed for a GPU only if some runs would be faster on one.
    """
    if config.device != "auto":
        return plan_runs(config, workers.resolve_device(config.device))
    runs = plan_runs(config, "cuda")
    groups = defaultdict(list)
    for run in runs:
        if run.device == "cuda":
            groups[run.batch_key].append(run)
    gpu_keys = {key for key, group in groups.items() if _prefers_gpu(group, workers.count, config.out)}
    if gpu_keys and workers.resolve_device("auto") == "cpu":
        gpu_keys.clear()
    return [run if run.batch_key in gpu_keys else replace(run, device="cpu") for run in runs]


def _prefers_gpu(runs: Sequence[Run], worker_count: int, output_directory: Path) -> bool:
    """Return whether `runs`, which share a batch key, should run on a GPU.

    If `output_directory` has a log or a checkpoint of one of `runs`, select its device, so that it is reused.
    """
    if get_runs_directory(output_directory).is_dir():
        for device in ("cuda", "cpu"):
            if any(_has_started(replace(run, device=device), output_directory) for run in runs):
                return device == "cuda"
    batch_size = 1 if runs[0].agent.intervention else len(runs)
    return batch_size >= runs[0].agent.spec.traits.gpu_from * worker_count


def _has_started(run: Run, output_directory: Path) -> bool:
    return (
        run.get_log_path(output_directory).exists()
        or get_checkpoint_path(output_directory, run.metadata).exists()
    )
