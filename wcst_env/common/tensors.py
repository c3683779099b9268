"""Conversion of users' tensors to NumPy arrays, without importing torch."""

from typing import Any


def convert_tensor(value: Any) -> Any:
    """Return a torch tensor as a NumPy array, and any other `value` unchanged.

    The tensor may be on any device and may require a gradient. NumPy has no bfloat16, which becomes float32.
    """
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
