"""The optimisation loop that is shared by the pretraining of the backbone and of the slow weights."""

from collections.abc import Callable, Iterable

import torch
from threadpoolctl import threadpool_limits
from tqdm.auto import trange

from agents.torch_settings import use_exact_convolutions


def minimise_loss(
    parameters: Iterable[torch.Tensor],
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    peak_rate: float,
    description: str,
) -> float:
    """Train `parameters` with one-cycle Adam, and return the mean loss of the last 5% of the steps."""
    optimiser = torch.optim.Adam(parameters, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak_rate, total_steps=step_count)
    losses = []
    # One thread, because sums split over threads round differently, and a seed must determine the weights.
    with use_exact_convolutions(), threadpool_limits(1):
        for _ in trange(step_count, desc=description, leave=False, mininterval=1):
            optimiser.zero_grad()
            loss = compute_loss()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.detach())
    return float(torch.stack(losses[-max(1, step_count // 20) :]).mean())
