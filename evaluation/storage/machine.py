"""The description of the machine that is stored with each run."""

import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from agents.devices import get_cpu_count, is_gpu

_LIBRARIES = ("context-inference", "gymnasium", "numba", "numpy", "stable-baselines3", "torch")


@cache
def describe_machine(device: str) -> dict[str, Any]:
    """Return the processor, the versions of the installed libraries, and the GPU if `device` is one."""
    description: dict[str, Any] = {
        "cpu": _read_cpu_model(),
        "cores": get_cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for name in _LIBRARIES:
        if distribution := next(iter(metadata.distributions(name=name)), None):
            description[name] = distribution.version
    if is_gpu(device):
        import torch

        description["gpu"] = torch.cuda.get_device_name(device)
    return description


def _read_cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor()
