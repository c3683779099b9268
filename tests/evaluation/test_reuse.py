"""Reusing stored runs and training, and pooling the runs of several commands."""

import os
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agents.registry import BUILTINS
from agents.storage.tensor_files import SHIPPED_DIRECTORY
from evaluation.config import build_config
from evaluation.experiment import compare, run
from evaluation.results import load
from evaluation.running import editions, fingerprints, jobs
from evaluation.running.planning import plan_runs
from evaluation.storage.directories import get_training_root
from wcst_env.common.files import ROOT

TINY_ENV = {"sequences": 1, "block_length": 2}
READER_SOURCE = """
import os
from pathlib import Path
from mine import Coin

class Reader(Coin):
    def __init__(self, observation_space, action_space, seed, file="w.txt", edit=""):
        super().__init__(observation_space, action_space, seed, bias=float(Path(file).read_text()))
        if edit:
            os.system(f"echo 'raise SystemExit' > $(echo {edit})")
"""


TRAINER_SOURCE = """
from pathlib import Path
import numpy as np
import agents
from mine import Coin

LOADED_ON_IMPORT = float(Path("top.txt").read_text())

def train_weights(directory):
    with open("trainings.log", "a") as log:
        log.write("x")
    return {"values": np.array([len(list(Path(directory).iterdir())), LOADED_ON_IMPORT, np.load("data.npy")])}

class Trainer(Coin):
    def __init__(self, observation_space, action_space, seed, file=""):
        super().__init__(observation_space, action_space, seed)
        self.values = agents.train_once(train_weights, "data")["values"]

    def diagnostics(self):
        return dict(zip(["file_count", "top", "relative"], self.values))
"""


def write_training_data(directory, value):
    (directory / "data").mkdir(parents=True, exist_ok=True)
    for index in range(value):
        (directory / "data" / str(index)).touch()
    (directory / "top.txt").write_text(str(value))
    np.save(directory / "data.npy", value)


def get_trained_values(results):
    return results.whole().trials()[["file_count", "top", "relative"]].drop_duplicates().to_numpy().tolist()


def count_trainings():
    return len(Path("trainings.log").read_text())


@pytest.fixture
def trainer_options(project):
    (project / "trainer.py").write_text(TRAINER_SOURCE)
    write_training_data(project, 1)
    return {"agents": [f"{project}/trainer.py:Trainer"], "env": TINY_ENV, "out": project / "results"}


def get_modified_times(results):
    return {stored.path: stored.path.stat().st_mtime_ns for stored in results.whole().runs}


@pytest.fixture
def reader_file(project):
    """The path of reader.py, whose agent reads its bias from w.txt and can overwrite a file."""
    (project / "w.txt").write_text("0")
    path = project / "reader.py"
    path.write_text(READER_SOURCE)
    return path


@pytest.mark.usefixtures("in_process")
def test_builtin_runs_are_computed_only_if_missing_damaged_or_rerun(project, capsys):
    options = {"agents": ["random"], "env": TINY_ENV, "jobs": 1}
    first = get_modified_times(run(**options, seeds=2))
    assert first.items() < get_modified_times(run(**options, seeds=3)).items()
    assert "Of 3 runs, 2 are reused" in capsys.readouterr().err
    damaged = next(iter(first))
    damaged.write_bytes(damaged.read_bytes()[:200])
    repaired = get_modified_times(run(**options, seeds=2))
    assert len(repaired.items() & first.items()) == 1
    assert not get_modified_times(run(**options, seeds=2, rerun=True)).items() & repaired.items()
    assert len(list(project.glob("results/earlier/runs/*.parquet"))) == 3


@pytest.mark.usefixtures("in_process")
def test_user_agent_is_recomputed_and_not_pooled_across_editions(project, reader_file, capsys):
    options = {"agents": ["reader.py:Reader"], "env": TINY_ENV}
    first = run(**options, seeds=2)
    run(**options, seeds=1)
    edition = re.search(r"--edition (\w+)", capsys.readouterr().err)[1]
    assert get_modified_times(run(**options, seeds=2, edition=edition)) == get_modified_times(first)
    assert [stored.agent for stored in load("results").runs] == [
        "Reader"
    ] * 2  # an identical repeat counts once
    (project / "w.txt").write_text("1")
    changed = run(**options, seeds=1, first_seed=2)
    assert changed.trials()["action"].eq(1).all()
    assert (
        get_modified_times(changed).items() < get_modified_times(run(**options, seeds=3, resume=True)).items()
    )
    trials_by_agent = load("results").trials().groupby("agent")
    assert sorted(zip(trials_by_agent["action"].mean(), trials_by_agent["seed"].nunique(), strict=True)) == [
        (0, 2),
        (1, 3),
    ]


@pytest.mark.slow
def test_train_once_is_shared_within_command_and_repeated_by_next(project, trainer_options, monkeypatch):
    assert get_trained_values(run(**trainer_options, seeds=2, jobs=2)) == [[1, 1, 1]]
    assert count_trainings() == 1
    write_training_data(project, 2)
    assert get_trained_values(run(**trainer_options, seeds=1)) == [[2, 2, 2]]
    write_training_data(project / "other", 3)
    monkeypatch.chdir(project / "other")
    assert get_trained_values(run(**trainer_options, seeds=1)) == [[3, 3, 3]]
    assert len(list(project.glob("results/runs/.trained/*/*.safetensors"))) == 2  # the first was deleted


@pytest.mark.slow
def test_resume_and_edition_reuse_training_until_rerun_or_file_change(trainer_options):
    options = trainer_options | {"agents": ["trainer.py:Trainer(file='top.txt')"], "seeds": 1}
    commands = [{"edition": "a"}, {"resume": True}, {}, {"edition": "a"}, {"edition": "a", "rerun": True}]
    training_counts = []
    for seed, command in enumerate(commands):
        run(**options, **command, first_seed=seed).whole()
        training_counts.append(count_trainings())
    assert training_counts == [1, 1, 2, 2, 3]
    Path("top.txt").write_text("7")
    assert get_trained_values(run(**options, edition="a")) == [[1, 7, 1]]


@pytest.mark.usefixtures("in_process")
def test_training_directory_of_running_command_is_not_pruned(reader_file):
    config = build_config(agents=["reader.py:Reader"], seeds=1)
    planned = plan_runs(config, "cpu")

    def register_two_commands():
        for _ in range(2):
            with editions.register_command(config, planned):
                pass

    with editions.register_command(config, planned) as (registered,):
        directory = get_training_root(config.out) / registered.training_key
        register_two_commands()
        assert directory.exists()
    register_two_commands()
    assert not directory.exists()


@pytest.mark.slow
def test_slurm_task_reuses_user_code_results_only_when_requeued(project, trainer_options, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "7")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")
    run(**trainer_options, seeds=1)
    write_training_data(project, 2)
    second = run(**trainer_options, seeds=1)
    assert get_trained_values(second) == [[2, 2, 2]]
    second_times = get_modified_times(second)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert second_times.items() < get_modified_times(run(**trainer_options, seeds=2)).items()
    assert count_trainings() == 2


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_summary_excludes_seeds_of_earlier_command(project):
    for first_seed in (1000, 0):
        compare(agents=["random"], env=TINY_ENV, seeds=1, first_seed=first_seed)
    assert set(pd.read_csv("results/summary.csv")["seed"]) == {0}


@pytest.mark.parametrize(
    ("edition", "array_id", "expected"),
    [
        ("a", "", [0, 9]),
        ("a", "8", [0, 9]),
        ("", "7", [1, 9]),
        ("b", "7", [9]),
        ("", "8", [9]),
        ("", "", [9]),
    ],
)
def test_commands_are_pooled_only_under_one_edition_or_array(
    project, monkeypatch, edition, array_id, expected
):
    def list_pooled_seeds(first_seed, edition, array_id, env=TINY_ENV):
        monkeypatch.setenv("SLURM_ARRAY_JOB_ID", array_id)
        config = build_config(agents=["random"], env=env, seeds=1, first_seed=first_seed, edition=edition)
        with editions.register_command(config, plan_runs(config, "cpu")) as runs:
            return editions.list_pooled_seeds(config, runs)

    list_pooled_seeds(0, "a", "")
    list_pooled_seeds(1, "", "7")
    list_pooled_seeds(2, "", "")
    list_pooled_seeds(3, edition, array_id, TINY_ENV | {"block_length": 3})
    assert list_pooled_seeds(9, edition, array_id) == expected


@pytest.mark.usefixtures("in_process")
def test_swept_and_unswept_run_counts_once(tmp_path):
    options = {"env": TINY_ENV, "seeds": 1, "out": tmp_path}
    run(agents=["winn(slow_rate=0)"], **options)
    run(agents=["winn"], sweep=["slow_rate=0"], **options)
    assert [stored.swept for stored in load(tmp_path).runs] == [{"slow_rate": 0}]


def test_edit_during_command_fails_runs_that_have_not_imported_file(reader_file):
    results = run(agents=["reader.py:Reader(edit='mine.p[y]')"], env=TINY_ENV, seeds=2, jobs=1)
    assert [stored.metadata.seed for stored in results.runs] == [0]
    assert "mine.py was edited or removed after the command started" in results.failures[0][1]


@pytest.mark.usefixtures("in_process")
def test_edited_lazy_import_stores_neither_run_nor_training(project):
    (project / "lazy.py").write_text("VALUE = 0")
    source = TRAINER_SOURCE.replace('    with open("tr', '    import lazy\n    with open("tr')
    (project / "trainer.py").write_text(source)
    write_training_data(project, 1)
    (planned,) = plan_runs(build_config(agents=["trainer.py:Trainer"], seeds=1, env=TINY_ENV), "cpu")
    (project / "lazy.py").write_text("VALUE = 1")
    assert "lazy.py was edited" in jobs.execute_job(jobs.Job((planned,), training_root=project / "trained"))
    assert count_trainings() == 1
    assert not list(project.rglob("*.safetensors"))


def test_stale_bytecode_does_not_hide_edit(project):
    helper = project / "helper.py"
    helper.write_text("BIAS = 0")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    modified_time = helper.stat().st_mtime
    helper.write_text("BIAS = 1")
    os.utime(helper, (modified_time, modified_time))
    source = (project / "mine.py").read_text().replace("bias=0.5", "bias=BIAS")
    (project / "mine.py").write_text("from helper import BIAS" + source)
    assert run(agents=["mine.py:Coin"], env=TINY_ENV, seeds=1).whole().trials()["action"].eq(1).all()


@pytest.mark.slow
def test_run_key_changes_with_user_code_and_named_files(project, reader_file):
    config = build_config(agents=["reader.py:Reader(file='w.txt')"], seeds=1)
    keys = {plan_runs(config, "cpu")[0].key, plan_runs(config, "cpu")[0].key}
    for name in ("mine.py", "reader.py", "w.txt"):
        (project / name).write_text((project / name).read_text() + "\n")
        keys.add(plan_runs(config, "cpu")[0].key)
    assert len(keys) == 4


def test_run_fails_if_named_file_changes_before_job(project, reader_file):
    shutil.copy(SHIPPED_DIRECTORY / "rnn-fw.safetensors", "memory.safetensors")
    (planned,) = plan_runs(
        build_config(agents=["winn-rnn-fw(memory='memory.safetensors')"], seeds=1, env=TINY_ENV), "cpu"
    )
    with Path("memory.safetensors").open("r+b") as file:  # the same weights, in another file
        content = file.read().replace(b'\\"seed\\": 0', b'\\"seed\\": 1')
        file.seek(0)
        file.write(content)
    assert "has changed since the command started" in jobs.execute_job(jobs.Job((planned,)))


@pytest.mark.usefixtures("in_process")
def test_run_fails_if_agent_overwrites_named_file(reader_file):
    results = run(agents=["reader.py:Reader(file='w.txt', edit='w.tx[t]')"], env=TINY_ENV, seeds=1, jobs=1)
    assert "w.txt has changed since the command started" in results.failures[0][1]


def test_agent_fingerprint_changes_with_its_library_versions(monkeypatch):
    before = {name: fingerprints.hash_agent_code(BUILTINS[name]) for name in ("winn", "random")}
    real_get_version = fingerprints.get_library_version
    monkeypatch.setattr(
        fingerprints, "get_library_version", lambda name: "99" if name == "numba" else real_get_version(name)
    )
    assert fingerprints.hash_agent_code(BUILTINS["winn"]) != before["winn"]
    assert fingerprints.hash_agent_code(BUILTINS["random"]) == before["random"]


ADAM_SCRIPT = """
import numpy as np
from agents.kernels.numba_ops import NumbaOps
from agents.kernels.ops import AdamState
state, one = AdamState(*np.zeros((3, 1, 1, 1), "f4")), np.ones((1, 1), "f4")
NumbaOps().step_adam_outer(state, one, one, np.ones((1, 2), "f4"))
print(round(1 - state.mean.item(), 3))
"""


@pytest.mark.slow
def test_kernel_cache_tracks_edited_constant_and_survives_damage(tmp_path):
    def measure_beta1(cache):
        env = os.environ | {"PYTHONPATH": str(tmp_path), "WCST_CACHE": str(cache)}
        return float(
            subprocess.check_output([sys.executable, "-B", "-c", ADAM_SCRIPT], env=env, cwd=tmp_path)
        )

    for package in ("agents", "wcst_env"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    assert measure_beta1(tmp_path / "cache") == 0.9
    (index,) = tmp_path.rglob("*.nbi")
    assert index.is_relative_to(tmp_path / "cache")  # and not beside the source, which may be read-only
    index.write_bytes(b"")
    assert measure_beta1(tmp_path / "cache") == 0.9
    assert index.stat().st_size
    ops = tmp_path / "agents/kernels/ops.py"
    ops.write_text(ops.read_text().replace("= 0.9,", "= 0.5,"))
    assert measure_beta1(tmp_path / "cache") == 0.5
    assert measure_beta1(ops / "uncreatable") == 0.5
