"""The result of a benchmark, and functions that time a call or a subprocess."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import pandas as pd
import psutil

COMPARE_SCRIPT = str(Path(__file__).parents[1] / "compare.py")
WCST_ARGUMENTS = ("-c", "from evaluation.cli import main; raise SystemExit(main())")
"""The interpreter arguments that run the `wcst` command."""
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    """One row of the table: the times that the product and a baseline take for the same work."""

    label: str
    seconds: float
    baseline_seconds: float | None = None
    baseline_name: str = ""
    peak_bytes: int | None = None

    @property
    def speedup(self) -> float | None:
        """The baseline's time divided by the product's, or None if there is no baseline."""
        if self.baseline_seconds is None:
            return None
        return self.baseline_seconds / self.seconds


@dataclass(frozen=True)
class ProcessUsage:
    """The resources that a subprocess used."""

    seconds: float
    """Wall-clock time."""
    peak_bytes: int
    """The peak of the summed resident memory of the process and its descendants."""


def measure_interleaved(*timers: Callable[[], float], round_count: int = 3) -> list[float]:
    """Return the median of the seconds that each of `timers` returns over `round_count` rounds.

    Each round calls every timer once, so that a period of high system load affects all of them equally.
    """
    rounds = []
    for _ in range(round_count):
        rounds.append([timer() for timer in timers])
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def time_call(function: Callable[[], object]) -> float:
    """Call `function`, and return the wall-clock seconds that it took."""
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def measure_comparison(*arguments: object, **environment: str) -> tuple[ProcessUsage, pd.DataFrame]:
    """Run `compare.py` with `arguments` in an empty output directory; return its usage and its summary."""
    with tempfile.TemporaryDirectory() as output_directory:
        usage = measure_process(COMPARE_SCRIPT, "--out", output_directory, *arguments, **environment)
        return usage, pd.read_csv(Path(output_directory) / "summary.csv")


def measure_process(*arguments: object, **environment: str) -> ProcessUsage:
    """Run a new Python interpreter with `arguments` and extra `environment` variables; return its usage.

    Raises:
        RuntimeError: The exit status is not 0. The message includes the process's output.
    """
    command = [sys.executable, *map(str, arguments)]
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output:
        start_time = perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
        while process.poll() is None:
            with suppress(psutil.Error):  # a process can exit while it is being sampled
                peak_bytes = max(peak_bytes, _sum_resident_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        seconds = perf_counter() - start_time
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} exited with status {process.returncode}:\n{output.read()}")
    return ProcessUsage(seconds, peak_bytes)


def _sum_resident_bytes(pid: int) -> int:
    """Return the resident memory of process `pid` and all of its descendants."""
    root = psutil.Process(pid)
    return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))
