"""The logistic loss on the host, where the switch detectors read it."""

import numpy as np


def compute_probability(logits: np.ndarray) -> np.ndarray:
    """Return sigmoid(`logits`) in float64, so that large logits do not all round to 1."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def compute_logistic_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the binary cross-entropy of each of `logits`, given boolean `labels`."""
    return np.logaddexp(0, np.where(labels, -logits, logits))


def compute_loss_gradient(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return dloss/dlogit = sigmoid(logit) - label, without cancellation near 0."""
    sign = np.where(labels, -1.0, 1.0)
    return sign * np.exp(-np.logaddexp(0, -sign * logits))
