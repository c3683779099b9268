"""The logs that the run loop and the recorder write."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from evaluation.experiment import run
from evaluation.results import load
from evaluation.running.recorder import Recorder
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("in_process")

SMALL_ENV = {"sequences": 2, "block_length": 10, "block_length_jitter": 4}


def test_log_rows_match_gymnasium_episode(project):
    log = run(agents=["mine.py:Coin"], seeds=1, first_seed=1, env=SMALL_ENV).whole().log()
    env = gym.make("WCST3DShapes-v0", order="fixed", **SMALL_ENV)
    image, info = env.reset(seed=1)
    for row in log.itertuples():
        assert (row.label, row.rule, row.switched) == (info["label"], info["rule"], info["switched"])
        assert (row.factors_5, row.brightness) == (info["factors"][5], image.mean())
        image, reward, done, _, info = env.step(row.action)
        assert row.reward == reward
        assert (row.context is not None) == (done or info["switched"])
    assert done
    assert log["context"].iloc[-1].tolist() == [len(log), 0]
    assert log["late"].isna().tolist() == [step < 5 for step in range(len(log))]
    assert (log["factors_0"] * 100).max() == 900  # it would overflow in the stored int8


def test_privileged_agents_receive_label_and_are_marked(project):
    results = run(agents=["mine:Peeker", "oracle"], seeds=2, env=SMALL_ENV).whole()
    assert results.privileged == {"Peeker": ["label"], "oracle": ["label"]}
    assert (results.summary.query("privileged")["accuracy"] == 1).all()
    lengths = {(stored.agent, stored.metadata.seed): len(stored.log()) for stored in results.runs}
    assert lengths["oracle", 0] != lengths["oracle", 1] == lengths["Peeker", 1]


def test_logs_do_not_depend_on_batch_composition(assert_same, tmp_path):
    options = {"device": "cpu", "env": SMALL_ENV}
    large_batch = run(**options, seeds=2, jobs=1, out=tmp_path / "large").whole()
    names = ["winn-rnn-fw", "winn"]
    single_runs = run(**options, agents=names, seeds=1, first_seed=1, jobs=2, out=tmp_path / "single")
    for name in names:
        assert_same(single_runs.select(agent=name), large_batch.select(agent=name, seed=1))


@pytest.mark.cuda
def test_cpu_and_gpu_scores_agree_within_seed_spread(tmp_path):
    def compute_errors(device):
        results = run(seeds=4, device=device, out=tmp_path, env={"sequences": 3, "block_length": 50})
        return results.whole().scores["errors_per_block"].groupby("agent")

    cpu_errors, gpu_errors = compute_errors("cpu"), compute_errors("cuda")
    assert (np.abs(cpu_errors.mean() - gpu_errors.mean()) <= 2 * cpu_errors.std()).all()


def test_load_rejects_runs_of_different_tasks(tmp_path):
    run(agents=["random"], seeds=1, env=SMALL_ENV, out=tmp_path / "a")
    run(task="trajectory", agents=["random"], seeds=1, env={"orientation": 0}, out=tmp_path / "b")
    with pytest.raises(InputError, match="different tasks"):
        load(tmp_path / "a", tmp_path / "b")


def test_recorder_tables_hold_written_values_across_pages_and_restore():
    step_count, restore_step = 1100, 1050
    rng = np.random.default_rng(0)
    dtypes = {"action": "int64", "flag": "bool", "loss": "float32"}
    columns = {name: rng.integers(3, size=(step_count, 2)).astype(dtype) for name, dtype in dtypes.items()}
    pairs = rng.random((step_count, 2, 2))
    vector_steps = (9, 1060)

    recorder = Recorder(2)
    for step in range(step_count):
        if step == restore_step:
            exported_runs, column_names = [recorder.export_run(0), recorder.export_run(1)], recorder.columns
            recorder = Recorder(2)
            recorder.restore(exported_runs, column_names)
        for name, values in (columns | {"pair": pairs}).items():
            recorder.write_column(name, values[step])
        recorder.write_vector("vector", pairs[step], np.array([False, step in vector_steps]))
        recorder.advance_step()
    recorder.lengths[:] = step_count

    expected = {name: values[:, 1].tolist() for name, values in columns.items()}
    expected |= {f"pair_{index}": pairs[:, 1, index].tolist() for index in (0, 1)}
    expected["vector"] = [
        pairs[step, 1].tolist() if step in vector_steps else None for step in range(step_count)
    ]
    assert recorder.build_tables()[1].to_pydict() == expected


def test_recorder_does_not_import_pandas():
    script = """
import sys
import numpy as np
from evaluation.running.recorder import Recorder

recorder = Recorder(1)
recorder.write_column("action", np.ones(1, int))
recorder.write_vector("vector", np.ones((1, 2)), np.ones(1, bool))
recorder.advance_step()
recorder.lengths[:] = 1
assert recorder.build_tables()[0].to_pydict() == {"action": [1], "vector": [[1, 1]]}
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
