"""The cache of unpacked images."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.wcst_env.datasets.samples import (
    get_fingerprint,
    read_images,
)
from wcst_env import InputError
from wcst_env.datasets.image_cache import ImageCache

WRITER_SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from wcst_env.datasets.image_cache import ImageCache

def read_chunks():
    print("writing", flush=True)
    input()
    yield np.arange(2), np.full((2, 8), 7, np.uint8)

print(ImageCache(Path(sys.argv[1]), 2, (8,), read_chunks)[np.arange(2)].sum())
"""


def create_cache(path):
    return ImageCache(path, 2, (8,), lambda: [(np.arange(2), np.ones((2, 8), np.uint8))])


def start_writer(path):
    """Return a process that is blocked in the middle of unpacking until it reads a line."""
    command = [sys.executable, "-c", WRITER_SCRIPT, str(path)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "writing\n"
    return process


def test_file_of_killed_writer_is_removed_and_running_writer_finishes(tmp_path):
    with start_writer(tmp_path / "running.bin") as running, start_writer(tmp_path / "killed.bin") as killed:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.rglob("*.partial"))) == 2
        create_cache(tmp_path / "other.bin")
        assert [path.stem for path in tmp_path.rglob("*.partial")] == ["running"]
        assert running.communicate("\n")[0] == f"{2 * 8 * 7}\n"
    assert not list(tmp_path.rglob("*.partial"))


def test_full_disk_is_reported(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match=r"No space left.*WCST_CACHE"):
        create_cache(tmp_path / "images.bin")
    assert not [path for path in tmp_path.rglob("*.*") if path.suffix != ".lock"]


def test_edited_image_is_read_again_and_damaged_cache_is_repaired(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "cache"))
    old_fingerprint = get_fingerprint(directory)
    Image.new("L", (8, 8), 255).save(directory / "sub/0.png")
    new_fingerprint = get_fingerprint(directory)
    assert new_fingerprint != old_fingerprint
    paths = list((tmp_path / "cache").glob("own-*"))
    assert len(paths) == 2
    for path in paths:
        path.write_bytes(bytes(path.stat().st_size))
    assert get_fingerprint(directory) == new_fingerprint
    assert (read_images(directory, 1) == 255).all()
