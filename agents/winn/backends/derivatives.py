"""Each run's logit with its derivatives by autograd, either eagerly or compiled by `torch.compile`."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call, grad_and_value, vmap

from agents.winn.network import WiNNModule

StackedWeights = dict[str, Tensor]
"""The slow weights by name, each with a leading axis of runs."""


class Derivatives(NamedTuple):
    """The logits (runs,), and functions that return their derivatives, each with a leading axis of runs."""

    logits: Tensor
    get_context_gradients: Callable[[], Tensor]
    get_weight_gradients: Callable[[], Iterable[Tensor]]


class EagerDifferentiator:
    """Differentiates any model, and computes each derivative only on request."""

    def __init__(self, model: WiNNModule, weights: StackedWeights) -> None:
        self._model = model
        self._compute_logit = _make_logit_function(model)
        self._leaves = {name: values.detach().requires_grad_() for name, values in weights.items()}
        for name, values in weights.items():  # the model's parameters become views of run 0's
            model.get_parameter(name).data = values[0]
        self._parameters: list[Tensor] = [*map(model.get_parameter, weights)]

    def __call__(self, images: Tensor, contexts: Tensor) -> Derivatives:
        """Return the logit of each run's image in `images` under its row of `contexts`, with derivatives."""
        contexts = contexts.detach().requires_grad_()
        if len(contexts) == 1:  # omitting vmap is faster, and lets a model branch on its values
            logits = self._model(images, contexts)
            weights = self._parameters
        else:
            compute_logits = vmap(self._compute_logit, randomness="different")
            logits = compute_logits(self._leaves, images, contexts)
            weights = [*self._leaves.values()]
        differentiate = partial(torch.autograd.grad, logits.sum(), retain_graph=True, materialize_grads=True)
        return Derivatives(
            logits.detach(), lambda: differentiate(contexts)[0], lambda: differentiate(weights)
        )


class CompiledDifferentiator:
    """Computes all derivatives in one `torch.compile` call: C++ on a CPU, and a CUDA graph on a GPU."""

    def __init__(self, model: WiNNModule, weights: StackedWeights) -> None:
        self._compute_logit = _make_logit_function(model)
        self._weights = weights
        launch_option = "triton.cudagraphs" if model.attention.is_cuda else "cpp_wrapper"
        self._options: Any = {launch_option: True}
        self.has_succeeded: bool | None = None
        """Whether compilation has succeeded, or None before the first attempt."""

    @cached_property
    def _compiled(self) -> Any:
        # torch compiles one function for only a few models, so each model uses its own copy.
        function = FunctionType(_differentiate_runs.__code__.replace(), globals())
        return torch.compile(function, fullgraph=True, dynamic=False, options=self._options)

    def __call__(self, images: Tensor, contexts: Tensor) -> Derivatives | None:
        """Return the logits and derivatives for `images` and `contexts`, or None if compilation fails."""
        if self.has_succeeded is False:
            return None
        try:
            with torch.no_grad():
                (weight_gradients, context_gradients), logits = self._compiled(
                    self._compute_logit, self._weights, images, contexts
                )
        except Exception:  # missing tools and unsupported constructs raise many types
            self.has_succeeded = False
            return None
        self.has_succeeded = True
        return Derivatives(
            logits.reshape(-1),
            lambda: context_gradients.reshape(contexts.shape).clone(),
            weight_gradients.values,
        )


def _make_logit_function(model: WiNNModule) -> Callable[[StackedWeights, Tensor, Tensor], Tensor]:
    """Return a function from one run's weights, image and context to its logit. Tied weights stay tied."""
    canonical_names = {id(values): name for name, values in model.slow_weights().items()}
    names = {
        name: canonical_names[id(values)]
        for prefix, module in model.named_modules()
        for name, values in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if id(values) in canonical_names
    }

    def compute_logit(weights: StackedWeights, image: Tensor, context: Tensor) -> Tensor:
        tied = {name: weights[canonical] for name, canonical in names.items()}
        return functional_call(model, tied, (image[None], context[None]), tie_weights=False)[0]

    return compute_logit


def _differentiate_runs(
    compute_logit: Callable[..., Tensor], weights: StackedWeights, images: Tensor, contexts: Tensor
) -> Any:
    """Return ((weight gradients, context gradients), logits), with no run axis if there is one run."""
    differentiate_run = grad_and_value(compute_logit, argnums=(0, 2))
    if len(contexts) == 1:
        return differentiate_run(
            {name: values[0] for name, values in weights.items()}, images[0], contexts[0]
        )
    return vmap(differentiate_run, randomness="different")(weights, images, contexts)
