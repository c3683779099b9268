"""The meta-training loop that the memories share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange

GATE_RATE_FACTOR = 10
"""The learning-rate multiplier of the logits of eta and alpha, which need larger updates than weights."""
MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """An optimiser that steps along the orthogonal matrix nearest to the Nesterov momentum.

    See Jordan et al., 2024. `torch.optim.Muon` computes in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix from its gradient. `closure` is ignored."""
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - MOMENTUM)
                left, _, right = torch.linalg.svd(matrix.grad.lerp(average, MOMENTUM), full_matrices=False)
                matrix -= group["lr"] * left @ right


def meta_train_network(
    network: nn.Module,
    compute_loss: Callable[[float], Tensor],
    steps: int,
    rate: float,
    label: str,
    muon_rates: Mapping[str, float] = {},
) -> None:
    """Minimise `compute_loss(fraction of the steps done)` over the parameters of `network`, with Adam.

    The learning rate rises to `rate` and then decays to zero. The matrices named in `muon_rates` are trained
    with Muon instead, at those peak rates. `label` is the description of the progress bar.
    """
    parameters = dict(network.named_parameters())
    muon_groups = [{"params": [parameters.pop(name)], "lr": peak} for name, peak in muon_rates.items()]
    gates = [parameters.pop("gate_logits")] if "gate_logits" in parameters else []
    adam_groups = [
        {"params": [*parameters.values()], "lr": rate},
        {"params": gates, "lr": rate * GATE_RATE_FACTOR},
    ]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(adam_groups, betas=(0.9, 0.99), fused=True)]
    if muon_groups:
        optimisers.append(Muon(muon_groups))

    def compute_rate_factor(step: int) -> float:
        return min(20 * (step + 1) / steps, 1 - step / steps)

    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, compute_rate_factor) for optimiser in optimisers
    ]
    for step in trange(steps, desc=label, leave=False, disable=None):
        network.zero_grad()
        compute_loss(step / steps).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
