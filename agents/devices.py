"""Device names, GPU detection and the CPU count."""

import re
import sys
import warnings
from ctypes import CDLL
from pathlib import Path
from typing import Annotated

from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

_NO_GPU_MESSAGE = "PyTorch finds no CUDA device here."
_ROCM_DRIVER = Path("/dev/kfd")


def parse_device(device: object) -> str:
    """Return `device` in its canonical form: "auto", "cpu", "cuda" or "cuda:N"."""
    if match := re.fullmatch(r"cuda:([0-9]+)", str(device).strip().lower()):
        return f"cuda:{int(match[1])}"
    name = match_choice(device, ("auto", "cpu", "cuda", "cuda:N"), "device")
    if name == "cuda:N":
        raise InputError("In the device cuda:N, replace N with the index of a GPU, as in cuda:1.")
    return name


Device = Annotated[str, parse_device]


def is_gpu(device: str) -> bool:
    """Return whether `device` is "cuda" or "cuda:N". ROCm builds of torch use the same names."""
    return device.startswith("cuda")


def resolve_device(device: str) -> str:
    """Return "cpu", "cuda" or "cuda:N". "auto" is "cuda" if torch can compute on a GPU, and else "cpu"."""
    device = parse_device(device)
    if device == "cpu" or (device == "auto" and not has_driver()):
        return "cpu"
    gpu = "cuda" if device == "auto" else device
    error_message = _diagnose_gpu(gpu)
    if error_message and device != "auto":
        raise InputError(f"{error_message} Use the device cpu or auto.")
    if error_message and error_message != _NO_GPU_MESSAGE:
        print(f"{error_message} The CPU is used instead.", file=sys.stderr)
    return "cpu" if error_message else gpu


def has_driver() -> bool:
    """Return whether NVIDIA's or AMD's compute driver is present, without the cost of importing torch."""
    try:
        CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return _ROCM_DRIVER.exists()
    return True


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, given its affinity and its cgroup's quota."""
    import loky

    return loky.cpu_count()


def _diagnose_gpu(device: str) -> str:
    """Return why torch cannot compute on `device`, or "". A matrix product detects missing kernels."""
    import torch

    if not torch.cuda.is_available():
        return _NO_GPU_MESSAGE
    index = device.partition(":")[2]
    gpu_count = torch.cuda.device_count()
    if index and int(index) >= gpu_count:
        return f"There is no device {device}: the last GPU that PyTorch finds is cuda:{gpu_count - 1}."
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
    except RuntimeError as error:
        return f"This build of PyTorch cannot compute on the GPU ({str(error).splitlines()[0]})."
    return ""
