"""The library of contexts of `winn-recall`, each with its covariance and its label noise."""

import math

import numpy as np

from agents.feedback import apply_label_noise
from agents.recall.features import CODE_SIZE
from agents.recall.settings import RecallSettings

_INITIAL_NOISE, MIN_NOISE, _MAX_NOISE = 0.2, 1e-4, 0.45
_NOISE_WINDOW = 1000
_PRIOR_TRIAL_COUNT = 20
"""The weight of the initial noise estimate, in trials."""
TRAINED_TRIAL_COUNT = 200
"""The trial count from which an entry counts as trained, and its errors are attributed to false feedback."""


class ContextLibrary:
    """A least-recently-used store of entries.

    An entry is a context and a linear readout of `ImageFeatures.code`. Its logit for an image is the sum of
    WiNN's logit under that context and the readout's output.
    """

    def __init__(self, settings: RecallSettings) -> None:
        self._settings = settings
        capacity = settings.capacity
        self.contexts = np.zeros((capacity, settings.context_size), np.float32)
        self.readouts = np.zeros((capacity, CODE_SIZE + 1))
        self.has_readout = np.zeros(capacity, bool)
        self.noise = np.full(capacity, _INITIAL_NOISE)
        """The rate at which the true label contradicts each entry's confident answer."""
        self.last_used = np.zeros(capacity, np.int64)
        """The logical time of each entry's last use, or 0 if it is unoccupied."""
        self._covariances = np.zeros((capacity, settings.context_size, settings.context_size))
        self._readout_covariances = np.zeros((capacity, CODE_SIZE + 1, CODE_SIZE + 1))
        self._trial_counts = np.zeros(capacity, np.int64)

    def add_entry(self, readout_sd: float) -> int:
        """Reset the least recently used entry, with readout prior SD `readout_sd`, and return its index."""
        entry = int(self.last_used.argmin())
        self.contexts[entry] = 0
        self.readouts[entry] = 0
        self.has_readout[entry] = readout_sd > 0
        self.noise[entry] = _INITIAL_NOISE
        self._trial_counts[entry] = 0
        self._covariances[entry] = self._settings.prior_sd**2 * np.eye(self.contexts.shape[1])
        self._readout_covariances[entry] = readout_sd**2 * np.eye(CODE_SIZE + 1)
        self.mark_used(entry)
        return entry

    def mark_used(self, entry: int) -> None:
        """Make `entry` the most recently used."""
        self.last_used[entry] = self.last_used.max() + 1

    def is_trained(self, entry: int) -> bool:
        """Return whether `entry` has been trained on at least `TRAINED_TRIAL_COUNT` trials."""
        return bool(self._trial_counts[entry] >= TRAINED_TRIAL_COUNT)

    def update_noise(self, entry: int, likelihood: float) -> None:
        """Update the noise of `entry`, given the `likelihood` that it assigned to the last label."""
        self._trial_counts[entry] += 1
        self.noise[entry] = estimate_noise(self.noise[entry], likelihood, self._trial_counts[entry])

    def refine_entry(
        self,
        entry: int,
        context_gradient: np.ndarray,
        readout_gradient: np.ndarray,
        margin: float,
        noise: float,
    ) -> None:
        """Update `entry` by assumed-density filtering, given `margin`, its gradients and the label `noise`.

        With the margin linear in the weights and a probit likelihood, the update is exact for the mean and
        the covariance of the context, and for those of the readout.
        """
        self._covariances[entry] += self._settings.drift_sd**2 * np.eye(len(context_gradient))
        covariances = self._covariances[entry], self._readout_covariances[entry]
        directions = covariances[0] @ context_gradient, covariances[1] @ readout_gradient
        scale = math.sqrt(8 / math.pi + context_gradient @ directions[0] + readout_gradient @ directions[1])
        z = margin / scale
        evidence = apply_label_noise(0.5 * math.erfc(-z / math.sqrt(2)), noise)
        score = (1 - 2 * noise) * math.exp(-z * z / 2) / math.sqrt(2 * math.pi) / evidence
        self.contexts[entry] += directions[0] * (score / scale)
        self.readouts[entry] += directions[1] * (score / scale)
        for covariance, direction in zip(covariances, directions, strict=True):
            covariance -= np.outer(direction, direction * (max(score * (score + z), 0) / scale**2))

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays of all entries, not copied, by their keys in a saved agent."""
        return {
            "contexts": self.contexts,
            "readouts": self.readouts,
            "has_readout": self.has_readout,
            "noise": self.noise,
            "last_used": self.last_used,
            "covariances": self._covariances,
            "readout_covariances": self._readout_covariances,
            "trials": self._trial_counts,
        }


def compute_label_reliability(likelihood: float, noise: float) -> float:
    """Return the posterior probability that a label with `likelihood` is true, at the flip rate `noise`."""
    return (1 - noise) * likelihood / apply_label_noise(likelihood, noise)


def estimate_noise(noise: float, likelihood: float, trial_count: int) -> float:
    """Return `noise` after one step of online EM, whose rate 3 / `trial_count` discounts early trials."""
    rate = max(3 / (trial_count + _PRIOR_TRIAL_COUNT), 1 / _NOISE_WINDOW)
    return min(
        max(noise + rate * (1 - compute_label_reliability(likelihood, noise) - noise), MIN_NOISE), _MAX_NOISE
    )
