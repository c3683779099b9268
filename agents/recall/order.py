"""A model of the order of blocks, in which a rule's successor may depend on its predecessors."""

import numpy as np

HISTORY = 512
"""The number of blocks that a history holds."""
MAX_DEPTH = 3
_BACKOFF, _DISCOUNT = 0.5, 0.99


class OrderModel:
    """A mixture of predictors, each weighted by its discounted likelihood.

    p[0] is uniform. p[d] conditions on the last d blocks, and is smoothed with p[d-1]:

        p[d](k) = (n[d](k) + backoff p[d-1](k)) / (sum n[d] + backoff)

    n[d](k) counts how often k followed the last d blocks. The last predictor models sampling without
    replacement: the probability of k is proportional to the number of blocks since it last occurred.

    A `history` holds the entry of each block so far, or -1, and `possible` masks the candidates for the next.
    """

    def __init__(self, depth: int = MAX_DEPTH) -> None:
        self._depth = depth
        self.scores = np.zeros(depth + 2)

    def predict(self, history: np.ndarray, possible: np.ndarray) -> np.ndarray:
        """Return the probability that each entry follows `history`, which is 0 outside `possible`."""
        weights = np.exp(self.scores - self.scores.max())
        return weights @ self._compute_predictions(history, possible) / weights.sum()

    def update_scores(self, history: np.ndarray, possible: np.ndarray, entry: int) -> None:
        """Update each predictor's score with its log-likelihood that `entry` follows `history`."""
        if entry >= 0 and possible[entry]:
            self.scores[:] = _DISCOUNT * self.scores + np.log(
                self._compute_predictions(history, possible)[:, entry]
            )

    def _compute_predictions(self, history: np.ndarray, possible: np.ndarray) -> np.ndarray:
        """Return each predictor's distribution over the next entry: (depth + 2, entries)."""
        history = np.append(np.full(MAX_DEPTH, -1), history[-HISTORY:]).astype(int)
        predictions = [possible / max(possible.sum(), 1)]
        matching = history[MAX_DEPTH:] >= 0
        for lag in range(1, self._depth + 1):
            matching &= (history[MAX_DEPTH - lag : -lag] == history[-lag]) & (history[-lag] >= 0)
            counts = np.bincount(history[MAX_DEPTH:][matching], minlength=len(possible)) * possible
            predictions.append((counts + _BACKOFF * predictions[-1]) / (counts.sum() + _BACKOFF))
        ages = np.full(len(possible) + 1, possible.sum() if self._depth else 1)
        np.minimum.at(ages, history[::-1], np.arange(1, len(history) + 1))
        recency_weights = ages[:-1] * possible
        return np.array([*predictions, recency_weights / max(recency_weights.sum(), 1)])
