"""The settings of `winn-recall`."""

from dataclasses import dataclass
from typing import Annotated

from agents.recall.order import MAX_DEPTH
from agents.winn.settings import WiNNSettings
from wcst_env.common.fields import Between

_Scale = Annotated[float, Between(0, 100)]


@dataclass(frozen=True, kw_only=True)
class RecallSettings(WiNNSettings):
    """The settings of `winn-recall`: those of the network, and those of its library of contexts."""

    capacity: Annotated[int, Between(2, 1024)] = 64
    """The maximum number of contexts in the library."""
    order_depth: Annotated[int, Between(0, MAX_DEPTH)] = MAX_DEPTH
    """The number of past blocks that the order model conditions on. 0 ignores the order."""
    prior_sd: _Scale = 0.15
    """The standard deviation of each element of a new context."""
    readout_sd: _Scale = 10.0
    """The standard deviation of each weight of a new context's readout of the edges."""
    drift_sd: _Scale = 0.003
    """Added to a context's uncertainty at each update, since the slow weights change."""
    margin: _Scale = 6.0
    """A trial whose correct logit exceeds this margin causes no update."""
    concepts: bool = True
    """Consider the concepts that were found in unlabelled images."""
    pairs: bool = True
    """Consider each pair of contexts or concepts, joined by "and" and by "or"."""
