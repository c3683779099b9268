"""Unusual machines: no home directory, an unsupported GPU, an ASCII locale, other Pythons, no flock."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import torch

from agents import devices
from wcst_env import InputError
from wcst_env.common import files
from wcst_env.common.files import ROOT


def test_cache_is_private_temporary_directory_without_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("WCST_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(files, "_get_private_directory", files._get_private_directory.__wrapped__)
    directory = files.get_cache_directory()
    assert (directory.parent, directory.stat().st_mode & 0o777) == (tmp_path, 0o700)
    assert files.get_cache_directory() == directory
    directory.chmod(0o777)  # as if another user had made it
    assert files.get_cache_directory() != directory


def test_resolve_device_skips_gpu_without_kernels(monkeypatch, capsys):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(devices, "has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    assert devices.resolve_device("auto") == "cpu"
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot compute on the GPU"):
        devices.resolve_device("cuda")


@pytest.mark.slow
def test_non_ascii_name_survives_ascii_locale(tmp_path):
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [
        "--agents",
        "random(name='Zoë')",
        "--seeds",
        "1",
        "--env.sequences",
        "1",
        "--env.block-length",
        "2",
    ]
    code = "from evaluation.cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", code, "compare", *arguments, "--out", tmp_path / "Zoë"]
    assert "Zoë" in subprocess.check_output(command, env=env, cwd=ROOT).decode()
    assert pd.read_csv(tmp_path / "Zoë" / "summary.csv")["agent"].tolist() == ["Zoë"]


FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
  "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"
    printf '#!/bin/sh\\necho {name}' > "$4/bin/wcst"
    chmod +x "$4/bin/wcst";;
  "-m pip") ;;
  *) echo {name}; exit {exit_code};;
esac
"""


def test_setup_script_uses_python_from_environment_variable(tmp_path):
    def run_script(python):
        env = os.environ | {"PYTHON": python and str(tmp_path / python)}
        return subprocess.run([tmp_path / "compare.sh"], env=env, capture_output=True, text=True)

    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("compare.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("old", "new", "newer"):
        Path(tmp_path, name).write_text(FAKE_PYTHON.format(name=name, exit_code=int(name == "old")))
        Path(tmp_path, name).chmod(0o755)
    assert "older than Python 3.14" in run_script("old").stderr
    assert [run_script(name).stdout.strip() for name in ("new", "newer", "")] == ["new", "newer", "newer"]


def test_setup_script_prefers_python_version_file(tmp_path):
    def run_script():
        shutil.rmtree(tmp_path / ".venv", ignore_errors=True)
        env = os.environ | {"PYTHON": "", "PATH": f"{tmp_path}:{os.defpath}"}
        return subprocess.check_output([tmp_path / "compare.sh"], env=env, text=True).strip()

    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("compare.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".python-version").write_text("3.99\n")
    for name in ("python3", "python3.99"):
        Path(tmp_path, name).write_text(FAKE_PYTHON.format(name=name, exit_code=0))
        Path(tmp_path, name).chmod(0o755)
        assert run_script() == name


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_lock_file_reports_file_system_without_flock(code, tmp_path, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", fail_to_lock)
    with pytest.raises(InputError, match="does not support file locks"), files.lock_file(tmp_path / "lock"):
        pass
