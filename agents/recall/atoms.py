"""The atoms of `winn-recall`: their predictions for an image, and the training of library entries.

An *atom* is an elementary hypothesis about the rule: an *entry* of the `ContextLibrary`, which holds a learnt
context, or a *concept*, which is a cluster of unlabelled images.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

import wcst_env
from agents.feedback import apply_label_noise
from agents.recall.features import (
    CODE_SIZE,
    CONCEPT_COUNT,
    ImageFeatures,
    find_equivalent_sets,
    load_feature_extractor,
)
from agents.recall.library import MIN_NOISE, TRAINED_TRIAL_COUNT, ContextLibrary, compute_label_reliability
from agents.recall.settings import RecallSettings
from agents.storage.state import select_run
from agents.winn.backends.protocol import Backend

_CONCEPT_NOISE = 1e-3
_NO_LOGITS = np.empty(0)
_LOGIT_GAIN = 2
"""The factor on an entry's logit, which is underconfident because training stops at `settings.margin`."""


class AtomModel:
    """The atoms of one run, indexed as the library's `settings.capacity` entries and then the concepts."""

    def __init__(self, backend: Backend, settings: RecallSettings, images: str) -> None:
        self.backend = backend
        self.library = ContextLibrary(settings)
        self.extractor = load_feature_extractor(images)
        self._settings = settings
        self._is_concept_enabled = np.full(CONCEPT_COUNT, settings.concepts)
        self._forwarded: ImageFeatures | None = None
        """The image of the backend's last forward pass, or None if a context or weight has changed since."""

    @property
    def is_available(self) -> np.ndarray:
        """A mask of the atoms that exist: the occupied entries and the enabled concepts."""
        return np.append(self.library.last_used > 0, self._is_concept_enabled)

    def add_pretrained_rules(self, rules: Sequence[str], images: str) -> None:
        """Fit an entry to each of `rules` on samples of `images`, and disable the concepts that duplicate it.

        One entry is always left free for new rules.
        """
        for rule in rules[: self._settings.capacity - 1]:
            samples, labels = wcst_env.sample([rule], TRAINED_TRIAL_COUNT, images=images)
            entry = self.library.add_entry(readout_sd=0)
            for image, (label,) in zip(samples, labels.tolist(), strict=True):
                features = ImageFeatures(image, self.extractor)
                self.train_entry(entry, features, label, MIN_NOISE, update_weights=False)
            concept_members = self.extractor.predict_concepts(samples).T > 0.5
            self._is_concept_enabled &= ~find_equivalent_sets(concept_members, labels[:, 0])

    def predict_atoms(self, features: ImageFeatures, atoms: np.ndarray) -> np.ndarray:
        """Return, for each of the indices `atoms`, the probability that the image follows that atom."""
        entries = atoms[atoms < self._settings.capacity]
        logits = self._compute_logits(features, entries) if len(entries) else _NO_LOGITS
        return self._compute_probabilities(features, atoms, logits)

    def preview_atoms(self, images: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """Return the result of `predict_atoms` for each of `images`, (n, atoms), and change no state."""
        entries = atoms[atoms < self._settings.capacity]
        network_logits = np.empty((len(images), 0))
        if len(entries):
            network_logits = self.backend.predict_logits(0, images, self.library.contexts[entries])
        rows = []
        for image, logits in zip(images, network_logits, strict=True):
            features = ImageFeatures(image, self.extractor)
            entry_logits = self._add_readouts(features, entries, logits)
            rows.append(self._compute_probabilities(features, atoms, entry_logits))
        return np.array(rows)

    def train_entry(
        self, entry: int, features: ImageFeatures, label: bool, noise: float, update_weights: bool = True
    ) -> bool:
        """Refine `entry` with a `label` that is false at the rate `noise`. Return whether it was changed.

        If `update_weights`, also take one Adam step on the attention and readout weights.
        """
        library = self.library
        sign = 1 if label else -1
        margin = sign * float(self._compute_logits(features, np.array([entry]))[0])
        likelihood = expit(margin)
        library.update_noise(entry, apply_label_noise(likelihood, noise))
        if margin >= self._settings.margin:
            return False
        code = features.code if library.has_readout[entry] else np.zeros(CODE_SIZE + 1)
        library.refine_entry(entry, sign * self.backend.compute_jacobian()[0], sign * code, margin, noise)
        if update_weights:
            loss_gradient = -sign * (compute_label_reliability(likelihood, noise) - likelihood)
            self.backend.step_weights(np.array([loss_gradient]))
        self._forwarded = None
        return True

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Replace the slow weights that `weights` names, and invalidate the last forward pass."""
        self.backend.set_weights(0, weights)
        self._forwarded = None

    def state(self) -> dict[str, Any]:
        """Return the backend, library and concept arrays, not copied, by their keys in a saved agent."""
        return {
            "routine": select_run(self.backend.state(), 0, 1),
            "library": self.library.state(),
            "senses": {"probes": self.extractor.probes, "axes": self.extractor.axes},
            "useful": self._is_concept_enabled,
        }

    def _compute_probabilities(
        self, features: ImageFeatures, atoms: np.ndarray, entry_logits: np.ndarray
    ) -> np.ndarray:
        """Return the probability under each of `atoms`, given the logits of those that are entries."""
        capacity = self._settings.capacity
        probabilities = np.empty(len(atoms))
        is_entry = atoms < capacity
        if len(entry_logits):
            noiseless = expit(_LOGIT_GAIN * entry_logits)
            probabilities[is_entry] = apply_label_noise(noiseless, self.library.noise[atoms[is_entry]])
        if len(entry_logits) < len(atoms):
            noiseless = features.concepts[atoms[~is_entry] - capacity]
            probabilities[~is_entry] = apply_label_noise(noiseless, _CONCEPT_NOISE)
        return probabilities

    def _compute_logits(self, features: ImageFeatures, entries: np.ndarray) -> np.ndarray:
        """Return the image's logit under each of `entries`. A single entry becomes the backend's context."""
        backend, library = self.backend, self.library
        if len(entries) > 1:
            logits = backend.evaluate_contexts(features.image, library.contexts[entries])
        else:
            context = library.contexts[entries[0]]
            if backend.contexts[0].tobytes() != context.tobytes():
                backend.set_context(0, context)
                self._forwarded = None
            if self._forwarded is not features:
                backend.forward(features.image[None])
                self._forwarded = features
            logits = backend.logits
        return self._add_readouts(features, entries, logits)

    def _add_readouts(self, features: ImageFeatures, entries: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return the network's `logits` under `entries`, plus the output of each entry's own readout."""
        if self.library.has_readout[entries].any():
            return logits + self.library.readouts[entries] @ features.code
        return logits.astype(float)
