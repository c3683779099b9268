"""RNN-FW: an RNN that tracks the position in a sequence, and fast weights that store the next element."""

from dataclasses import dataclass

import numpy as np

from agents.storage.tensor_files import Arrays, compute_checksum

KIND = "sequence memory"
MIN_NORM = 1e-12
"""The lower bound of a norm in a division. The first key is a zero vector, so nothing is stored under it."""


@dataclass(frozen=True)
class MemoryWeights:
    """The slow weights, as float32, which meta-training sets. The field names are the keys of their file."""

    W_K: np.ndarray  # (key, hidden)
    W_Q: np.ndarray  # (key, hidden)
    W_V: np.ndarray  # (value, context)
    W_O: np.ndarray  # (context, value)
    W_ih: np.ndarray  # (hidden, context)
    W_hh: np.ndarray  # (hidden, hidden)
    b: np.ndarray  # (hidden,)
    eta: np.ndarray  # (), the learning rate of the fast weights
    alpha: np.ndarray  # (), their forget gate


class SequenceMemory:
    """One run's hidden state and fast weights, which start at zero. With a `W_hh` of zero it is FF-FW."""

    def __init__(self, weights: MemoryWeights) -> None:
        self.weights = weights
        self.hidden = np.zeros(len(weights.W_hh), np.float32)
        self.fast_weights = np.zeros((len(weights.W_V), len(weights.W_K)), np.float32)

    def predict(self, context: np.ndarray) -> np.ndarray:
        """Store a block's final `context`, and return the context predicted for the next block."""
        return self._advance_state(context, self.weights.b)

    def _advance_state(self, context: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Write `context`, update the hidden state with the bias `b`, and return the memory's readout."""
        w, h, M = self.weights, self.hidden, self.fast_weights
        c = np.asarray(context, np.float32)

        # Write: the delta rule with decay binds the previous hidden state to the new context.
        k, v = _normalise_vector(w.W_K @ h), w.W_V @ c
        M[:] = (1 - w.alpha) * M - w.eta * np.outer(M @ k - v, k)

        # Integrate.
        h[:] = np.tanh(w.W_ih @ c + w.W_hh @ h + b)

        # Read.
        q = _normalise_vector(w.W_Q @ h)
        return w.W_O @ (M @ q)

    def state(self) -> dict[str, object]:
        """Return `hidden` and `fast_weights`, not copies, and a checksum of the slow weights."""
        return {
            "hidden": self.hidden,
            "fast_weights": self.fast_weights,
            "weights": compute_checksum(vars(self.weights)),
        }


class PlainRnn:
    """The paper's control with no fast weights, which reads its prediction from the hidden state."""

    def __init__(self, weights: Arrays) -> None:
        self.weights = weights
        self.hidden = np.zeros(len(weights["b"]), np.float32)

    def predict(self, context: np.ndarray) -> np.ndarray:
        """Update the hidden state with `context`, and return the context predicted for the next block."""
        w = self.weights
        self.hidden[:] = np.tanh(w["W_ih"] @ context + w["W_hh"] @ self.hidden + w["b"])
        return w["W_O"] @ self.hidden

    def state(self) -> dict[str, object]:
        """Return `hidden`, not a copy, and a checksum of `weights`."""
        return {"hidden": self.hidden, "weights": compute_checksum(self.weights)}


def _normalise_vector(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), MIN_NORM)
