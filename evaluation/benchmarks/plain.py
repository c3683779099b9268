"""The benchmarks' baseline: the model in an eager PyTorch loop, with one run and one image at a time."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from agents import Feedback
from agents.winn import detectors, initialisers
from agents.winn.agent import VARIANT_PARTS
from agents.winn.model import WiNN
from agents.winn.settings import PaperSettings


class PlainLoop:
    """The WiNN variant `name` with the agent `settings`, written without batches, kernels or compilation."""

    def __init__(self, name: str, device: str = "cpu", **settings: Any) -> None:
        self.settings = PaperSettings(**settings)
        self.parts = VARIANT_PARTS[name]
        self.model = WiNN.pretrained(**settings).to(device)
        self.context = torch.zeros(self.model.context_size, device=device, requires_grad=True)
        self.slow_weights = list(self.model.slow_weights().values())
        self.optimiser = torch.optim.Adam(self.slow_weights, self.settings.slow_rate)
        self.detector = detectors.make_detector(self.parts.detector, self.settings)
        self.memory = initialisers.load_memory_builder(
            initialisers.resolve_memory(self.parts.memory), self.settings, None
        )(0)
        self.is_switch_cued = False
        self.context_update_count = 0  # the number of context updates in the last trial

    def act(self, image: np.ndarray) -> int:
        """Return 1 if the model's logit for `image` is positive, and otherwise 0."""
        if self.is_switch_cued:
            self._switch_context()
        self.image = torch.from_numpy(image[None]).to(self.context.device)
        self.logit = self.model(self.image, self.context)[0]
        self.action = int(self.logit > 0)
        return self.action

    def observe(self, feedback: Feedback) -> None:
        """Update the context until the answer is correct, then take one Adam step on the slow weights."""
        label = self.action if feedback.reward else 1 - self.action
        logit = self.logit
        self.context_update_count = 0
        if self.detector and self.detector(_compute_loss(logit, label).item()):
            self._switch_context()
            logit = self.model(self.image, self.context)[0]
        while int(logit > 0) != label and self.context_update_count < self.settings.max_context_steps:
            (gradient,) = torch.autograd.grad(_compute_loss(logit, label), self.context)
            self.context.data -= self.settings.context_rate * gradient
            logit = self.model(self.image, self.context)[0]
            self.context_update_count += 1
        self.optimiser.zero_grad()
        _compute_loss(logit, label).backward(inputs=self.slow_weights)
        self.optimiser.step()
        self.is_switch_cued = self.parts.detector == detectors.CUE and feedback.privileged["switched"]

    def _switch_context(self) -> None:
        """Replace the context with the memory's prediction for the next block."""
        self.context.data.copy_(torch.tensor(self.memory.predict(self.context.numpy(force=True))))


def _compute_loss(logit: torch.Tensor, label: int) -> torch.Tensor:
    """Return the binary cross-entropy of `logit` for `label`."""
    return functional.softplus(-logit if label else logit)
