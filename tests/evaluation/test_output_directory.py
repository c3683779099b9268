"""Tests that replacing the files of an output directory loses none and leaves no stale one."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from evaluation.cli import main
from evaluation.config import build_config
from evaluation.report.output_directory import MANIFEST_NAME, publish_outputs
from tests.evaluation.scripted_runs import disable_figures

OLD_FILES = {"summary.csv": b"1", "figures/a.png": b"a", "failures.txt": b"f"}
NEW_FILES = {"summary.csv": b"2", "figures/b.png": b"b"}


def read_files(directory):
    """Return the content of each file under `directory` by relative path, except the manifest."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def add_archive_prefix(number, files):
    return {f"earlier/{number}/{name}": content for name, content in files.items()}


@pytest.fixture
def directory(tmp_path):
    publish_outputs(tmp_path / "out", OLD_FILES, ["x"])
    return tmp_path / "out"


def test_publish_replaces_outputs_for_superset_of_runs(directory):
    assert publish_outputs(directory, NEW_FILES, ["x", "y"]) is None
    assert read_files(directory) == NEW_FILES


def test_publish_archives_outputs_of_other_runs(directory):
    assert publish_outputs(directory, NEW_FILES, ["y"]) == directory / "earlier" / "1"
    publish_outputs(directory, OLD_FILES, ["x"])
    archived = add_archive_prefix(1, OLD_FILES) | add_archive_prefix(2, NEW_FILES)
    assert read_files(directory) == OLD_FILES | archived


def test_publish_preserves_user_files_and_edits(directory):
    unrelated = dict.fromkeys(["notes.txt", "figures/custom.png"], b"user")
    conflicting = dict.fromkeys(["figures/a.png", "figures/b.png"], b"user")
    for name, content in (unrelated | conflicting).items():
        (directory / name).write_bytes(content)
    publish_outputs(directory, NEW_FILES, ["x"])
    assert read_files(directory) == NEW_FILES | unrelated | add_archive_prefix(1, conflicting)


@pytest.mark.parametrize(
    "manifest", ["", "[]", '{"files": {"../outside.txt": ""}, "runs": ["z"], "failures": []}']
)
def test_publish_loses_no_file_with_damaged_manifest(directory, manifest):
    (directory.parent / "outside.txt").touch()
    (directory / MANIFEST_NAME).write_text(manifest)
    publish_outputs(directory, NEW_FILES, ["x"])
    assert read_files(directory) == OLD_FILES | NEW_FILES | add_archive_prefix(1, {"summary.csv": b"1"})
    assert (directory.parent / "outside.txt").exists()


def test_publish_leaves_old_outputs_intact_on_full_disk(directory, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        write_bytes(path, content)
        if content == b"b":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.raises(OSError, match="No space"):
        publish_outputs(directory, NEW_FILES, ["y"])
    assert read_files(directory) == OLD_FILES


def test_compare_does_not_overwrite_user_config(project, in_process, monkeypatch):
    disable_figures(monkeypatch)
    text = 'agents = ["random"]\nseeds = 1\nout = "."\n[env]\nsequences = 1\nblock_length = 2\n'
    (project / "config.toml").write_text(text)
    for _ in range(2):
        assert main(["compare", "--config", "config.toml"]) == 0
    assert (project / "config.toml").read_text() == text
    assert build_config("config-used.toml").agents == ("random",)
    assert "--config config-used.toml" in (project / "report.html").read_text()
    assert not {"earlier", "results"} & {path.name for path in project.iterdir()}


@pytest.mark.slow
def test_concurrent_slurm_array_tasks_pool_their_seeds(project):
    arguments = "--agents random mine.py:Coin --seeds 2 --env.sequences 1 --env.block-length 2 --jobs 1"
    command = [sys.executable, "-m", "evaluation.compare", *arguments.split(), "--first-seed"]
    environment = os.environ | {"SLURM_ARRAY_JOB_ID": "7"}
    processes = [subprocess.Popen([*command, first_seed], env=environment) for first_seed in ("0", "4")]
    assert [process.wait() for process in processes] == [0, 0]
    subprocess.run([*command, "2"], env=environment, check=True)
    seeds = pd.read_csv("results/summary.csv").groupby("agent")["seed"].agg(sorted)
    assert seeds.to_dict() == {"Coin": [*range(6)], "random": [*range(6)]}
    assert build_config("results/config.toml").seeds == 6
    assert not (project / "results" / "earlier").exists()
