"""A subclass of WiNN that the kernels do not support, as a user would write one."""

from torch import Tensor

from agents.winn.model import WiNN


class RectifiedWiNN(WiNN):
    """A WiNN whose attention can zero a unit but cannot reverse its sign."""

    def modulate(self, features: Tensor, attention: Tensor) -> Tensor:
        """Return `features` multiplied by the gains max(0, 1 + `attention`)."""
        return features * (1 + attention).relu()
