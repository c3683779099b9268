"""Selection of the primitives for a device."""

from agents.kernels.ops import Ops


def make_ops(device: str) -> Ops:
    """Return the primitives for `device`, importing only Numba for a CPU and only torch for a GPU."""
    if device == "cpu":
        from agents.kernels.numba_ops import NumbaOps

        return NumbaOps()
    from agents.kernels.torch_ops import TorchOps

    return TorchOps(device)
