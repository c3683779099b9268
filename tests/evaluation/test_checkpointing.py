"""Resuming runs from their checkpoints."""

import pytest

from evaluation.config import build_config
from evaluation.experiment import run
from evaluation.running import jobs
from evaluation.running.planning import plan_runs
from evaluation.storage.checkpoints import get_checkpoint_path, read_checkpoint

pytestmark = pytest.mark.usefixtures("in_process")

STACKING_AGENT_SOURCE = """
import numpy as np
import agents

class Stacking(agents.BatchAgent):
    def __init__(self, batch, settings):
        self.weights = [np.zeros(1) for _ in batch.seeds]
    def act(self, images):
        return np.zeros(len(self.weights), int)
    def observe(self, feedback):
        for weights in self.weights:
            weights += 1
    def state(self):
        return {"weights": np.stack(self.weights)}
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_runs_resume_from_checkpoints_in_any_batch(device, assert_same, tmp_path, monkeypatch, capsys):
    env = {"sequences": 3, "block_length": 10, "block_length_jitter": 4}
    options = {"seeds": 2, "device": device, "env": env}
    runs = tuple(plan_runs(build_config(**options), device))

    def interrupt_at_step_280(step_count):
        if step_count == len(runs) * 280:
            raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "PROGRESS_INTERVAL", 40)
    with pytest.raises(KeyboardInterrupt):
        jobs.run_job(jobs.Job(runs, tmp_path, checkpoint_seconds=0), interrupt_at_step_280)
    paths = [get_checkpoint_path(tmp_path, planned.metadata) for planned in runs]
    assert [read_checkpoint(path).step for path in paths] == [240] * 8
    step_counts = []
    jobs.run_job(jobs.Job(runs[5:7], tmp_path, checkpoint_seconds=1e9), step_counts.append)
    assert step_counts[0] == 2 * 280

    paths[2].write_bytes(b"damaged")
    resumed = run(**options, out=tmp_path, jobs=2)
    assert "7 resume from checkpoints" in capsys.readouterr().err
    assert not list(paths[0].parent.iterdir())
    if device == "cpu":  # a GPU rounds differently in another batch
        assert_same(resumed, run(**options, out=tmp_path / "uninterrupted", jobs=1))


def test_resume_fails_if_agent_state_is_copy(project, monkeypatch):
    (project / "stacking.py").write_text(STACKING_AGENT_SOURCE)
    config = build_config(agents=["stacking.py:Stacking"], seeds=1, env={"block_length": 2})
    (planned,) = plan_runs(config, "cpu")
    job = jobs.Job((planned,), project, checkpoint_seconds=0)

    def interrupt_after_checkpoint(step_count):
        if get_checkpoint_path(project, planned.metadata).exists():
            raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "PROGRESS_INTERVAL", 1)
    with pytest.raises(KeyboardInterrupt):
        jobs.execute_job(job, interrupt_after_checkpoint)
    assert "state() returns a copy of 'weights'" in jobs.execute_job(job)
