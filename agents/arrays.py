"""Device-independent arrays: NumPy arrays on the CPU, and tensors, with a lazy import of torch, on a GPU."""

from importlib import import_module
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a tensor."""


def get_namespace(array: Array) -> Any:
    """Return the module that implements `array`: `numpy` or `torch`."""
    return np if isinstance(array, np.ndarray) else import_module("torch")


def copy_array(array: Array) -> Array:
    """Return a copy of `array` on the same device."""
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def move_to_device(array: Array, device: str) -> Array:
    """Return `array` as a tensor on `device`, or unchanged if `device` is "cpu" or it is a tensor already."""
    if device == "cpu" or not isinstance(array, np.ndarray):
        return array
    return import_module("torch").tensor(array, device=device)
