"""Linear classifiers on frozen features, fitted in closed form by ridge regression."""

import numpy as np


def fit_probes(features: np.ndarray, labels: np.ndarray, ridge: float) -> np.ndarray:
    """Regress boolean `labels` (n, k), as 1 and -1, on `features` (n, units). Return (units + 1, k) weights.

    The last row is the bias. `ridge` is relative to the features' total variance.
    """
    mean = features.mean(axis=0)
    targets = 2 * labels.astype(np.float32) - 1
    centred, bias = features - mean, targets.mean(axis=0)
    gram = (centred @ centred.T).astype(float)
    gram[np.diag_indices(len(gram))] += ridge * gram.trace() / len(gram) + 1e-9
    weights = centred.T @ np.linalg.solve(gram, targets - bias).astype(np.float32)
    return np.vstack([weights, bias - mean @ weights])


def apply_probes(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the scores (n, k) of `features` (n, units) under `weights`, whose last row is the bias."""
    return features @ weights[:-1] + weights[-1]
