"""The option `record`."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import agents
from agents.winn.model import WiNN
from evaluation.analysis import contexts
from evaluation.config import build_config
from evaluation.experiment import run
from evaluation.results import load
from evaluation.running.batching import create_jobs
from evaluation.running.jobs import Job
from evaluation.running.planning import plan_runs
from evaluation.running.recorder import Recorder
from evaluation.storage import logs
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("project", "in_process")
ENV = {"order": ["red wall", "cube", "blue floor"], "sequences": 2, "block_length": 5}
WINN_VECTORS = ["context", "answer_context", "activity"]
SEED_DEPENDENT_AGENT_SOURCE = """
class SeedDependent(Coin):
    def diagnostics(self):
        trace = {} if self.seed == derive_user_seed(0) else {"trace": [1.0, 2.0]}
        return super().diagnostics() | trace
"""


@pytest.mark.parametrize("name", ["winn-reset", "winn-reset(kernels=False)"])
def test_recorded_activity_equals_model_activity_at_the_answer(name):
    log = run(agents=[name], seeds=1, env=ENV, record=WINN_VECTORS).whole().log()
    assert log["context_updates"].any()
    env = gym.make("WCST3DShapes-v0", **ENV)
    agent = agents.make(name, env)
    image, _ = env.reset(seed=0)
    for row in log.itertuples():
        np.testing.assert_array_equal(row.answer_context, agent.get_context())
        layers = WiNN.of(agent).activity(image[None], agent.get_context())
        expected = torch.cat([layer.activity.flatten() for layer in layers]).detach()
        assert row.activity.dtype == np.float32
        np.testing.assert_allclose(row.activity, expected, rtol=1e-4, atol=1e-4)
        image, reward, done, _, info = env.step(agent.act(image))
        agent.observe(agents.Feedback(reward, image, done, info))
        np.testing.assert_array_equal(row.context, agent.diagnostics()["context"])


@pytest.mark.parametrize("name", ["winn-reset", "winn-reset(kernels=False)"])
def test_gpu_batch_records_the_vectors_of_the_cpu(name, gpu):
    options = {"agents": [name], "seeds": 2, "env": ENV | {"sequences": 1}, "record": WINN_VECTORS}
    expected = run(**options, device="cpu").whole().trials(WINN_VECTORS)
    actual = run(**options, device=gpu).whole().trials(WINN_VECTORS)
    for column in WINN_VECTORS:
        np.testing.assert_allclose(np.stack(actual[column]), np.stack(expected[column]), atol=0.02)


def test_recording_changes_no_other_column_or_context_analysis():
    options = {"agents": ["winn", "winn(kernels=False)", "mine.py:Coin", "random"], "seeds": 1, "env": ENV}
    plain = run(**options, edition="a").whole()
    recorded = run(**options, edition="a", record=["context", "activity"]).whole()
    pd.testing.assert_frame_equal(
        recorded.trials().drop(columns="context"), plain.trials().drop(columns="context"), check_exact=True
    )
    assert recorded.select(agent="Coin").trials()["context"].map(list).tolist() == [
        [step, 0] for step in range(1, 31)
    ]
    expected, actual = ([entry.rdm for entry in contexts.representations(r)] for r in (plain, recorded))
    assert len(expected) == 3
    np.testing.assert_equal(actual, expected)

    assert all("record" not in stored.about and "intervention" not in stored.about for stored in plain.runs)
    assert recorded.runs[0].about["record"] == ["activity", "context"]
    assert [new.path == old.path for new, old in zip(recorded.runs, plain.runs, strict=True)] == [0, 0, 0, 1]
    assert {stored.path for stored in load("results").runs} == {stored.path for stored in recorded.runs}


@pytest.mark.parametrize("name", ["esn-gain", "esn-rls", "esn-frozen", "esn-family(spacing=40)"])
def test_gains_are_recorded_on_every_step_with_the_declared_size(name):
    env = {"orientation": [10], "nudging": 60, "fade": 5, "closed": 5}
    options = {"task": "trajectory", "agents": [name], "seeds": 1, "env": env, "record": "gains"}
    log = run(**options).whole().log()
    (planned,) = plan_runs(build_config(**options), "cpu")
    assert np.stack(log["gains"]).shape == (len(log), planned.agent.recorded_size)


def test_activity_is_read_only_when_named(monkeypatch):
    def compute_peak(trials):
        return np.stack(trials["activity"]).max()

    results = run(agents=["winn"], seeds=1, env=ENV, record=["activity"]).whole()
    assert np.stack(results.trials(["activity"])["activity"]).shape == (30, 7168)
    assert (load("results", measures=[compute_peak]).summary["compute_peak"] > 0).all()
    read_log = logs.read_log

    def read_log_without_activity(path, columns=None):
        assert "activity" not in columns
        return read_log(path, columns)

    monkeypatch.setattr(logs, "read_log", read_log_without_activity)
    assert len(results.trials()) == len(results.trials(["correct"])) == results.summary["images"].sum()


def test_recorder_restores_recorded_vectors():
    first, second = Recorder(1, ["x"]), Recorder(1, ["x"])
    for recorder, steps in [(first, [0, 1]), (second, [2])]:
        if recorder is second:
            second.restore([first.export_run(0)], first.columns)
        for step in steps:
            recorder.write_column("action", np.zeros(1))
            recorder.record_vector("x", np.array([[step, 0.5]]))
            recorder.advance_step()
    second.lengths[:] = 3
    assert second.build_tables()[0]["x"].to_pylist() == [[0, 0.5], [1, 0.5], [2, 0.5]]


def test_unknown_vector_of_builtin_agents_is_rejected_before_any_run(project):
    with pytest.raises(InputError, match=r"'gains', but no agent.*activity, answer_context, context"):
        run(agents=["winn", "random"], env=ENV, record=["context", "gains"])
    assert not (project / "results").exists()


def test_unknown_vector_of_user_agent_is_rejected_after_its_last_log(project):
    with pytest.raises(InputError, match=r"'contxt', but no agent.*are: context"):
        run(agents=["mine.py:Coin"], seeds=3, env=ENV, record=["contxt"])
    assert len(list(project.glob("results/runs/*.parquet"))) == 3


def test_user_vector_that_is_absent_from_the_first_seed_is_recorded(project):
    with (project / "mine.py").open("a") as file:
        file.write(SEED_DEPENDENT_AGENT_SOURCE)
    results = run(agents=["mine.py:SeedDependent"], seeds=2, env=ENV, record=["trace"]).whole()
    has_trace = {
        stored.metadata.seed: "trace" in logs.read_vector_names(stored.path) for stored in results.runs
    }
    assert has_trace == {0: False, 1: True}


def test_oversized_recording_is_rejected_before_any_run(project):
    with pytest.raises(InputError, match=r"7,168 values on each of 30,000 steps.*17,438 steps"):
        run(agents=["winn"], env=ENV | {"block_length": 5000}, record=["activity"])
    assert not (project / "results").exists()
    with pytest.raises(InputError, match="Record fewer vectors"):
        Recorder(1, ["x"], 10**6).record_vector("x", np.zeros((1, 200)))


def test_batches_are_split_to_fit_the_recording_limit():
    config = build_config(agents=["winn"], seeds=4, env=ENV | {"block_length": 1400}, record=["activity"])
    assert [len(job.runs) for job in create_jobs(plan_runs(config, "cpu"), 1, Job())] == [2, 2]
