"""The primitives that a backend offers to WiNN's learning routine and to `winn-recall`."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from agents.storage.tensor_files import Arrays


class Backend(Protocol):
    """The contexts and slow weights of a batch of runs on one device, and single steps on them.

    Arguments and results are host arrays. `labels` and the masks of runs are boolean, of shape (runs,).
    """

    uses_torch: bool
    """Whether the methods call torch, and so depend on its global settings."""
    supports_fused_step: bool
    """Whether the backend is a `FusedBackend` that is faster when runs advance independently."""
    logits: np.ndarray
    """Each run's logit from the last forward pass or context step: (runs,) float32."""

    @property
    def name(self) -> str:
        """The backend's name in logs, such as "kernels" or "autograd"."""

    @property
    def contexts(self) -> np.ndarray:
        """The contexts: (runs, context size). Change them only with `set_context`."""

    def forward(self, images: Any) -> np.ndarray:
        """Store `images`, (runs, 64, 64, 3) uint8, and return each run's logit for its image."""

    def repeat_forward(self) -> np.ndarray:
        """Return the logits of the stored images again, after `set_context` or `set_weights`."""

    def compute_activity(self) -> np.ndarray:
        """Return the modulated activity of the last `forward`, before any step, and change no state.

        The result is (runs, units): the layers in order, each flattened from (channels, rows, columns).
        """

    def open_search(self, runs: np.ndarray) -> AbstractContextManager[None]:
        """Return the scope of one search in `runs`. The context optimiser's state lasts until it exits."""

    def step_contexts(self, runs: np.ndarray, labels: np.ndarray, rate: float) -> None:
        """Step the contexts of `runs` on the loss for `labels`, inside `open_search`. Update `logits`."""

    def step_weights(self, loss_gradients: np.ndarray) -> None:
        """Take one Adam step on all slow weights, given dloss/dlogit (runs,) at the current `logits`."""

    def compute_jacobian(self) -> np.ndarray:
        """Return dlogit/dcontext at the current `logits`: (runs, context size)."""

    def evaluate_contexts(self, image: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """Return the logit of `image` under each of `contexts` (n, context size), with run 0's weights."""

    def predict_logits(self, run: int, images: Any, contexts: np.ndarray) -> np.ndarray:
        """Return the logits (n, m) of n `images` under m `contexts`, with the weights of `run`.

        Unlike `evaluate_contexts`, this changes no state, not even the rounding or the noise of later steps.
        """

    def set_context(self, run: int, context: np.ndarray) -> None:
        """Replace the context of `run`. A forward pass must follow before the next step."""

    def get_weights(self, run: int) -> Arrays:
        """Return copies of the slow weights of `run`, by the names of the model's parameters."""

    def set_weights(self, run: int, weights: Mapping[str, np.ndarray]) -> None:
        """Replace the slow weights of `run` that `weights` names. A forward pass must follow before a step.

        Adam's averages are kept. `AgentHandle` has validated the arrays, and omitted the unchanged ones.
        """

    def state(self) -> dict[str, Any]:
        """Return the contexts, weights and optimiser state, not copied, in the form of `BatchAgent.state`."""


class FusedBackend(Backend, Protocol):
    """A backend in which some runs can take a context step while others take the slow step."""

    def step_fused(
        self, context_runs: np.ndarray, weight_runs: np.ndarray, labels: np.ndarray, rate: float
    ) -> None:
        """Take a context step in `context_runs` and a slow step in `weight_runs`, without a forward pass."""
