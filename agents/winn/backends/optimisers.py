"""The torch optimisers that the setting `context_optimiser` can name."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from wcst_env.common import plugins
from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

OptimiserFactory = Callable[..., torch.optim.Optimizer]
OPTIMISERS: dict[str, OptimiserFactory] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
}


def resolve_optimiser(setting: Any) -> OptimiserFactory:
    """Return the optimiser class for `setting`, which is a key of `OPTIMISERS` or the user's code."""
    if not plugins.is_code(setting):
        return OPTIMISERS[match_choice(setting, OPTIMISERS, "context_optimiser")]
    optimiser_class = plugins.load_code(setting)
    try:
        optimiser_class([torch.zeros(1, requires_grad=True)], lr=0.01).step  # noqa: B018
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"context_optimiser must be constructible as Optimiser(parameters, lr=rate) and have step(), but "
            f"{setting!r} raised: {error}."
        ) from error
    return optimiser_class


def step_optimiser(optimiser: torch.optim.Optimizer, closure: Callable[[], Any]) -> None:
    """Call `optimiser.step`. Pass `closure`, which costs a forward pass, only if `step` requires it."""
    if _needs_closure(type(optimiser).step):
        optimiser.step(closure)
    else:
        optimiser.step()


@cache
def _needs_closure(step: Any) -> bool:
    closure = plugins.get_signature(step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
