"""A simulated CUDA device, so that the code for a GPU runs on any machine.

The data stay on the CPU. As on a GPU, it is an error to combine them with CPU tensors or to convert them to
NumPy. The simulation has no graphs, Triton or compiler, and its timings are meaningless.
"""

import threading
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from agents import devices
from agents.kernels import torch_ops

_CROSS_DEVICE_FUNCTIONS = {"copy_", "to", "_has_compatible_shallow_copy_type", "__set__"}
_GPU_STORAGES = weakref.WeakSet()


def _get_storage(value):
    if not isinstance(value, torch.Tensor):
        return None
    while torch._C._functorch.is_functorch_wrapped_tensor(value):  # under vmap
        value = torch._C._functorch.get_unwrapped(value)
    return value.untyped_storage()


def _is_on_gpu(value):
    return (storage := _get_storage(value)) is not None and storage in _GPU_STORAGES


def _is_device_name(device, value):
    return isinstance(value, str | torch.device) and str(value).startswith(device)


def _validate_call(name, arguments, keywords, inputs):
    """Raise the error that CUDA would raise for the function `name`, given a GPU tensor among `inputs`."""
    if name in ("numpy", "__array__") and not keywords.get("force"):
        raise TypeError("can't convert a CUDA tensor to NumPy")
    if name == "__setitem__" and isinstance(arguments[2], np.ndarray):
        raise TypeError("can't assign a NumPy array to a tensor")
    has_cpu_input = any(
        _get_storage(value) is not None and value.ndim and not _is_on_gpu(value) for value in inputs
    )
    may_mix_devices = name in _CROSS_DEVICE_FUNCTIONS or (
        name in ("__getitem__", "__setitem__") and _is_on_gpu(arguments[0])
    )
    if has_cpu_input and not may_mix_devices:
        raise RuntimeError(f"{name} expected all tensors to be on the same device")


class _SimulatedGPUMode(TorchFunctionMode):
    """Runs each torch function on the CPU, and tracks which storages would be on `device`."""

    def __init__(self, device):
        super().__init__()
        self.device = torch.device(device)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, function.__name__
        inputs = tree_leaves((arguments, keywords))
        has_gpu_input = any(map(_is_on_gpu, inputs))
        if name in ("device", "_parse_to"):
            return function(*arguments, **keywords)
        if (
            name == "__get__"
            and has_gpu_input
            and (field := function.__self__.__name__) in ("device", "is_cuda")
        ):
            return self.device if field == "device" else True
        if has_gpu_input:
            _validate_call(name, arguments, keywords, inputs)

        target_gpus = [torch.device(value) for value in inputs if _is_device_name("cuda", value)]
        if any((value.index or 0) != (self.device.index or 0) for value in target_gpus):
            raise RuntimeError(f"{name} was given {target_gpus}, but the simulated device is {self.device}")
        targets_cpu = name in ("cpu", "numpy") or any(_is_device_name("cpu", value) for value in inputs)
        arguments, keywords = tree_map(
            lambda value: "cpu" if _is_device_name("cuda", value) else value, (arguments, keywords)
        )
        result = function(*arguments, **keywords)
        if isinstance(result, np.ndarray):
            return result.copy() if has_gpu_input else result
        is_transfer = targets_cpu if has_gpu_input else bool(target_gpus)
        if is_transfer and isinstance(result, torch.Tensor):  # a transfer makes a copy
            result = (
                result.clone()
                if result.grad_fn
                else result.detach().clone().requires_grad_(result.requires_grad)
            )
        if target_gpus or (has_gpu_input and not targets_cpu and name != "copy_"):
            _GPU_STORAGES.update(
                storage for value in tree_leaves(result) if (storage := _get_storage(value)) is not None
            )
        return result


@contextmanager
def simulate_gpu(device="cuda"):
    """Simulate `device`. The current device is cuda:0, and using any GPU but `device` raises an error."""
    generators = [None] * (torch.device(device).index or 0) + [torch.default_generator]
    run = threading.Thread.run

    def run_in_mode(thread):
        with _SimulatedGPUMode(device):
            run(thread)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "run", run_in_mode)
        patch.setattr(devices, "has_driver", lambda: True)
        patch.setattr(devices, "_diagnose_gpu", lambda device: "")
        patch.setattr(torch_ops, "supports_triton", lambda device: False)
        patch.setattr(torch_ops.TorchOps, "capture_step", lambda self, step: step)
        patch.setattr("stable_baselines3.common.base_class.get_device", torch.device)
        patch.setattr("stable_baselines3.common.buffers.get_device", torch.device)
        patch.setattr(torch.cuda, "get_device_name", lambda device=None: "simulated")
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "default_generators", generators)
        with _SimulatedGPUMode(device):
            yield
