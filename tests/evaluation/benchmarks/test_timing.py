"""The functions that time calls and subprocesses."""

import pytest

from evaluation.benchmarks.timing import measure_interleaved, measure_process, time_call


def test_time_call_returns_elapsed_clock_time(clock):
    clock.advance(100)
    assert time_call(lambda: clock.advance(3)) == 3


def test_interleaved_timers_alternate_and_return_medians():
    # In alternation the timers return (1, 2, 90) and (10, 30, 20).
    samples = iter([1, 10, 2, 30, 90, 20])
    assert measure_interleaved(lambda: next(samples), lambda: next(samples)) == [2, 20]


def test_peak_memory_includes_child_processes():
    child_code = "import time; data = b'x' * 100_000_000; time.sleep(1)"
    parent_code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child_code!r}])"
    assert 100e6 < measure_process("-c", parent_code).peak_bytes < 200e6


def test_failed_process_raises_with_status_and_output():
    code = "import os; print(os.environ['MESSAGE']); raise SystemExit(3)"
    with pytest.raises(RuntimeError, match="status 3:\nout of memory"):
        measure_process("-c", code, MESSAGE="out of memory")
