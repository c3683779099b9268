"""Local workers and the executor: failures, timeouts, signals and a full disk."""

import errno
import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

from evaluation.cli import main
from evaluation.experiment import run
from evaluation.results import load
from tests.evaluation.in_process import InProcessWorkers, use_in_process_workers
from tests.evaluation.polling import wait_until
from wcst_env.common.files import ROOT

TINY_ENV = {"sequences": 1, "block_length": 2}


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_processes_match_in_process_execution(assert_same, tmp_path):
    options = {"agents": ["random"], "seeds": 2, "env": TINY_ENV}
    with use_in_process_workers():
        expected = run(**options, jobs=1, out=tmp_path / "in_process")
    assert_same(run(**options, jobs=2, out=tmp_path / "workers"), expected)


def test_worker_crash_fails_only_its_run(project):
    results = run(agents=["mine.py:Crashes", "random"], seeds=1, jobs=1, env=TINY_ENV)
    ((description, message),) = results.failures
    assert description.startswith("Crashes")
    assert "worker process died" in message
    assert [stored.agent for stored in results.runs] == ["random"]


def test_exception_fails_only_its_run(project, in_process):
    results = run(agents=["mine.py:Raises", "mine.py:Invalid"], seeds=2, env=TINY_ENV)
    messages = dict(results.failures)
    assert len(messages) == 3
    assert "ZeroDivisionError" in messages["Raises (scenario default, seed 0)"]
    assert "follows the rule" in messages["Invalid (scenario default, seed 1)"]
    assert [(stored.agent, stored.metadata.seed) for stored in results.runs] == [("Raises", 1)]


@pytest.mark.slow
def test_compare_reports_failures_and_summarises_other_runs(project, in_process, capsys):
    arguments = ["--agents", "mine.py:Raises", "mine.py:Invalid", "--seeds", "2", "--env.block-length", "2"]
    assert main(["compare", *arguments]) == 1
    stderr = capsys.readouterr().err
    for expected in ("ZeroDivisionError", "mine.py", "3 runs failed"):
        assert expected in stderr
    summary = pd.read_csv("results/summary.csv")
    assert set(zip(summary["agent"], summary["seed"], strict=True)) == {("Raises", 1)}


@pytest.mark.slow
def test_hanging_run_fails_at_time_limit(project):
    results = run(agents=["mine.py:Coin(delay=999)"], seeds=1, env=TINY_ENV, time_limit=8)
    assert "time limit of 8 seconds" in results.failures[0][1]


def test_full_disk_keeps_finished_runs(project, in_process, monkeypatch, capsys):
    real_fsync = os.fsync

    def fail_after_first_log(descriptor):
        if list(project.glob("results/runs/*.parquet")):
            raise OSError(errno.ENOSPC, "No space left on device")
        real_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_first_log)
        assert main(["compare", "--agents", "mine.py:Coin", "--env.block-length", "2"]) == 1
    assert "No space left" in capsys.readouterr().err
    (log_path,) = project.glob("results/runs/*.parquet")
    modified_time = log_path.stat().st_mtime_ns
    assert len(run(agents=["mine.py:Coin"], env={"block_length": 2}, resume=True).runs) == 3
    assert log_path.stat().st_mtime_ns == modified_time
    assert len(list(project.glob("results/runs/*.parquet"))) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "exit_status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_killed_comparison_resumes_to_same_logs(assert_same, project, signal_number, exit_status, capsys):
    agent = "mine.py:Coin(delay=0.3)"
    arguments = ["--agents", agent, "--seeds", "4", "--env.block-length", "2", "--jobs", "1"]
    process = subprocess.Popen(
        [sys.executable, ROOT / "evaluation" / "compare.py", *arguments],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(lambda: list(project.glob("results/runs/*.parquet")))
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal_number)
    assert process.wait() == exit_status
    wait_until(lambda: all(map(has_exited, workers)))
    finished_count = len(load("results").runs)
    assert 0 < finished_count < 4

    options = {"agents": [agent], "seeds": 4, "env": {"block_length": 2}}
    resumed = run(**options, resume=True)
    assert f"Of 4 runs, {finished_count} are reused" in capsys.readouterr().err
    with use_in_process_workers():
        assert_same(resumed, run(**options, out="uninterrupted"))


@pytest.mark.slow
def test_indexed_gpu_reaches_agent_and_shares_logs_with_other_gpus(tmp_path, monkeypatch):
    from tests.simulated_gpu import simulate_gpu

    submitted_jobs = []

    class RecordingWorkers(InProcessWorkers):
        def resolve_device(self, device):
            return device

        def submit(self, job):
            submitted_jobs.append(job)
            return super().submit(job)

    monkeypatch.setattr("evaluation.experiment.LocalWorkers", RecordingWorkers)
    options = {"agents": ["winn"], "seeds": 2, "env": {"sequences": 1, "block_length": 1}, "out": tmp_path}
    with simulate_gpu("cuda:1"):
        run(**options, device="cuda:1").whole()
    run(**options, device="cuda:0")
    (job,) = submitted_jobs
    assert [planned.device for planned in job.runs] == ["cuda:1", "cuda:1"]
