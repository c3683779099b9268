"""Device names, GPU detection and the CPU count."""

import os
import subprocess
import sys

import pytest
import torch
import tyro

from agents import devices
from agents.winn.pretraining.options import BackboneTraining
from wcst_env import InputError


@pytest.fixture
def two_gpus(monkeypatch):
    """Mock a build of torch that finds two GPUs without NVIDIA's driver, as ROCm's does."""

    def load_missing_library(name):
        raise OSError(name)

    def record_device(*shape, device):
        tried_devices.append(device)
        return torch.eye(2)

    tried_devices = []
    monkeypatch.setattr(devices, "CDLL", load_missing_library)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", record_device)
    return tried_devices


def test_explicit_gpu_is_checked_with_torch(two_gpus):
    assert [devices.resolve_device(name) for name in ("cuda", " CUDA:1")] == two_gpus == ["cuda", "cuda:1"]
    with pytest.raises(InputError, match=r"no device cuda:2.*cuda:1"):
        devices.resolve_device("cuda:2")


def test_auto_detects_rocm_driver(two_gpus, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_ROCM_DRIVER", tmp_path / "kfd")
    assert devices.resolve_device("auto") == "cpu"
    assert not two_gpus
    (tmp_path / "kfd").touch()
    assert devices.resolve_device("auto") == "cuda"


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:N", "gpu", "cpu:1"])
def test_invalid_device_is_rejected(name):
    with pytest.raises(InputError, match="cuda:N"):
        devices.resolve_device(name)


def test_command_line_accepts_gpu_index():
    assert tyro.cli(BackboneTraining, args=["--out", "unused", "--device", "cuda:1"]).device == "cuda:1"
    with pytest.raises(InputError, match="Did you mean 'cuda'"):
        BackboneTraining("unused", device="cdua")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_count_follows_affinity_without_importing_torch():
    code = (
        "import os, sys; from agents import devices; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "devices.has_driver = lambda: False;"
        "print(devices.get_cpu_count(), devices.resolve_device('auto'), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "cpu", "False"]
