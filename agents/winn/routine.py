"""WiNN's fast-and-slow learning routine (Sommers et al., 2025), for a batch of independent runs.

For an image with label y, let z be the logit, and L = -log p(y | z) the logistic loss.

    Fast: while the answer (z > 0) differs from y, for at most `max_context_steps` steps:
        c <- c - context_rate * dL/dc
    Slow: then, whether or not the first answer was correct:
        W_attn, W_readout <- Adam(dL/dW), with dL/dW = (sigmoid(z) - y) dz/dW

This module decides which run takes which step. A `Backend` computes the steps.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from agents.kernels.loss import compute_loss_gradient
from agents.winn.backends.protocol import Backend, FusedBackend


@dataclass(frozen=True)
class FastSlowRoutine:
    """Learns from the images of the last `backend.forward`. All arrays have the shape (runs,)."""

    backend: Backend
    context_rate: float
    max_context_steps: int

    def learn_images(self, labels: np.ndarray) -> np.ndarray:
        """Fit the contexts to `labels`, take the slow step, and return the context step counts."""
        step_counts = np.zeros(len(labels), np.int16)
        # Most images need no search. For a few runs, lists compare several times faster than arrays.
        if (self.backend.logits > 0).tolist() != labels.tolist():
            searching = self._needs_context_step(labels, step_counts)
            with self.backend.open_search(searching):
                while True in searching.tolist():
                    self.backend.step_contexts(searching, labels, self.context_rate)
                    step_counts += searching
                    searching &= self._needs_context_step(labels, step_counts)
        self.backend.step_weights(compute_loss_gradient(self.backend.logits, labels))
        return step_counts

    def take_next_step(self, labels: np.ndarray, step_counts: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Take only the next step of `learn_images` in each of `runs`, so that no run waits for another.

        Args:
            labels: Whether each run's image follows the rule.
            step_counts: The context steps that each run has taken on its image so far.
            runs: A mask of the runs to advance.

        Returns:
            A mask of the runs that took a context step, and need another `forward` on the same image. The
            other `runs` took the slow step, and have finished their image.
        """
        searching = runs & self._needs_context_step(labels, step_counts)
        cast("FusedBackend", self.backend).step_fused(searching, runs & ~searching, labels, self.context_rate)
        return searching

    def _needs_context_step(self, labels: np.ndarray, step_counts: np.ndarray) -> np.ndarray:
        """Return a mask of the runs whose answer is incorrect and whose search is below the step limit."""
        return ((self.backend.logits > 0) != labels) & (step_counts < self.max_context_steps)
