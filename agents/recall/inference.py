"""Bayesian inference of the rule in one run of `winn-recall`.

A *hypothesis* is one atom, or a *pair* of atoms joined by "and" or "or". An *atom* is an entry of the context
library, or a *concept*: a cluster of unlabelled images, with a classifier that predicts membership.

While the current hypothesis gives correct answers, only that hypothesis is evaluated. An error starts a
*search*, in which all hypotheses are evaluated, and a belief over them determines the answers:

    belief <- likelihood * ((1 - hazard) belief + hazard prior)

When the belief in another hypothesis exceeds `_SWITCH_THRESHOLD`, a new block begins. When the belief in the
current one exceeds `_STOP_THRESHOLD`, the search ends. The *hazard* is the switch probability per trial.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agents.feedback import apply_label_noise
from agents.recall.atoms import AtomModel
from agents.recall.features import ImageFeatures
from agents.recall.hypotheses import HypothesisSpace
from agents.recall.library import estimate_noise
from agents.recall.settings import RecallSettings
from wcst_env.common.errors import InputError
from wcst_env.factors import IMAGE_SHAPE


class BeliefThreshold(NamedTuple):
    """The belief threshold 1 - clip(`trial_count` * hazard, `min_uncertainty`, `max_uncertainty`).

    It decreases as the hazard increases, because frequent switches limit how close to 1 a belief can be.
    """

    trial_count: float
    min_uncertainty: float
    max_uncertainty: float

    def compute_value(self, hazard: float) -> float:
        """Return the threshold for `hazard`, the probability of a switch on each trial."""
        return 1 - min(max(self.trial_count * hazard, self.min_uncertainty), self.max_uncertainty)


_SWITCH_THRESHOLD = BeliefThreshold(15, 0.02, 0.35)
"""Above this belief, another hypothesis becomes the current one."""
_STOP_THRESHOLD = BeliefThreshold(3, 0.01, 0.1)
"""Above this belief in the current hypothesis, the search ends."""
_REPLAY_LENGTH = 6
"""The number of past trials that a new search replays, since a switch may precede the first error."""
_BUFFER_SIZE = 44
"""The capacity of the ring buffer of trials. When it is full, a search selects the likeliest hypothesis."""
_BLOCK_LENGTH_WINDOW = 24
"""The number of blocks in the moving average of the block length."""
_BASE_RATE_WINDOW = 500
"""The number of trials in the moving average of the labels."""


@dataclass
class InferenceProgress:
    """The scalar state of a run. The field names are the keys in saved agents. Trials count from 0."""

    trial: int = 0
    block_start: int = 0
    unlearnt: int = 0
    """The index of the first trial that has not been assigned to a hypothesis and trained on."""
    doubting: bool = True
    """The value of `is_searching`, under its key in saved agents."""
    blocks: int = 0
    block_length: float = 100.0
    base_rate: float = 0.5
    false_feedback: float = 0.02
    trusted_trials: int = 0
    """The number of trials from which `false_feedback` was estimated."""

    @property
    def is_searching(self) -> bool:
        """Whether all hypotheses are being evaluated."""
        return self.doubting

    @is_searching.setter
    def is_searching(self, value: bool) -> None:
        self.doubting = value

    @property
    def hazard(self) -> float:
        """The estimated probability of a switch on each trial."""
        return 1 / max(self.block_length, 2)


class RuleInference:
    """Tracks the rule of one run. Call `predict_image` and then `observe_label` for each trial.

    Attributes:
        atoms: The library's entries and the concepts, from which the hypotheses are composed.
        update_count: The number of context refinements in the last `observe_label`.
    """

    def __init__(self, atoms: AtomModel, settings: RecallSettings) -> None:
        self.atoms = atoms
        self.update_count = 0
        self._settings = settings
        self._hypotheses = HypothesisSpace(settings)
        self._progress = InferenceProgress()
        self._images = np.zeros((_BUFFER_SIZE, *IMAGE_SHAPE), np.uint8)
        self._labels = np.zeros(_BUFFER_SIZE, bool)
        self._features = [ImageFeatures(image, atoms.extractor) for image in self._images]
        # (2, hypotheses): the prior after a switch from the current hypothesis (row 0) or any other (row 1).
        self._switch_priors = self._hypotheses.compute_switch_priors(atoms.is_available)
        self._belief = self._switch_priors[1].copy()

    @property
    def context(self) -> np.ndarray:
        """The current hypothesis's context, or NaN if that hypothesis is a concept or a pair."""
        contexts, current = self.atoms.library.contexts, self._hypotheses.current
        return contexts[current] if 0 <= current < len(contexts) else np.full_like(contexts[0], np.nan)

    def set_context(self, context: np.ndarray) -> None:
        """Replace the current hypothesis's context in the library, or raise `InputError` if it has none."""
        contexts, current = self.atoms.library.contexts, self._hypotheses.current
        if not 0 <= current < len(contexts):
            raise InputError(
                "winn-recall has no context to set now: it has selected no hypothesis yet, or a concept or a "
                "pair. Set it only while get_context() is not NaN."
            )
        contexts[current] = context

    def predict_image(self, image: np.ndarray) -> float:
        """Return the probability that `image` follows the rule."""
        index = self._progress.trial % _BUFFER_SIZE
        self._images[index] = image
        features = ImageFeatures(self._images[index], self.atoms.extractor)
        self._features[index] = features
        if self._progress.is_searching:
            self._probability = self._advance_belief_and_predict_label(features)
        else:
            self._probability = self._predict_with_current_hypothesis(features)
        return self._probability

    def preview_images(self, images: np.ndarray) -> np.ndarray:
        """Return the result that `predict_image` would have for each of `images`, and change no state."""
        hypotheses, current = self._hypotheses, self._hypotheses.current
        if not self._progress.is_searching:
            rows = self.atoms.preview_atoms(images, hypotheses.get_atoms(current))
            return np.array([hypotheses.predict_hypothesis(current, row) for row in rows])
        is_available = self.atoms.is_available
        rows = np.zeros((len(images), len(is_available)))
        rows[:, is_available] = self.atoms.preview_atoms(images, np.flatnonzero(is_available))
        predictions = np.array([hypotheses.predict_hypotheses(row, self._progress.base_rate) for row in rows])
        return (predictions @ self._compute_next_belief()).clip(0, 1)

    def observe_label(self, label: bool) -> bool:
        """Learn from the last image's `label`, and return whether a switch was detected."""
        progress = self._progress
        previous_hypothesis = self._hypotheses.current
        self.update_count = 0
        self._labels[progress.trial % _BUFFER_SIZE] = label
        progress.trial += 1
        progress.base_rate += (label - progress.base_rate) / min(progress.trial + 2, _BASE_RATE_WINDOW)
        if progress.is_searching:
            self._update_belief(label)
        elif (self._probability > 0.5) != label:
            self._start_search()
        if progress.is_searching:
            self._apply_thresholds()
        else:
            self._train_on_pending_trials()
        return previous_hypothesis not in (-1, self._hypotheses.current)

    def state(self) -> dict[str, Any]:
        """Return the atoms, belief, progress and trial buffer, not copied, by their keys in a saved agent."""
        return self.atoms.state() | {
            "hypotheses": self._hypotheses.state(),
            "progress": self._progress,
            "belief": self._belief,
            "expected": self._switch_priors,
            "images": self._images,
            "labels": self._labels,
        }

    def _predict_with_current_hypothesis(self, features: ImageFeatures) -> float:
        """Return the probability of a positive label under the current hypothesis alone."""
        current = self._hypotheses.current
        atom_probabilities = self.atoms.predict_atoms(features, self._hypotheses.get_atoms(current))
        return self._hypotheses.predict_hypothesis(current, atom_probabilities)

    def _compute_next_belief(self) -> np.ndarray:
        """Return the belief after one transition step, in which a switch has the probability `hazard`."""
        current, hazard = self._hypotheses.current, self._progress.hazard
        current_belief = self._belief[current] if current >= 0 else 0
        switch_belief = (hazard * np.array([current_belief, 1 - current_belief])) @ self._switch_priors
        return self._belief * (1 - hazard) + switch_belief

    def _advance_belief_and_predict_label(self, features: ImageFeatures) -> float:
        """Advance the belief by one trial, and return the probability of a positive label under it."""
        self._belief[:] = self._compute_next_belief()
        is_available = self.atoms.is_available
        atom_probabilities = np.zeros(len(is_available))
        atom_probabilities[is_available] = self.atoms.predict_atoms(features, np.flatnonzero(is_available))
        self._predictions = self._hypotheses.predict_hypotheses(atom_probabilities, self._progress.base_rate)
        return float(self._belief @ self._predictions)

    def _update_belief(self, label: bool) -> None:
        """Multiply the belief by each hypothesis's likelihood of `label`, and normalise it."""
        likelihoods = self._predictions if label else 1 - self._predictions
        self._belief *= apply_label_noise(likelihoods, self._progress.false_feedback)
        self._belief /= self._belief.sum()

    def _start_search(self) -> None:
        """Reset the belief to the current hypothesis, and update it with the block's last trials."""
        progress = self._progress
        progress.is_searching = True
        self._switch_priors[:] = self._hypotheses.compute_switch_priors(self.atoms.is_available)
        self._belief[:] = np.arange(len(self._belief)) == self._hypotheses.current
        for trial in range(max(progress.trial - _REPLAY_LENGTH, progress.block_start), progress.trial):
            self._advance_belief_and_predict_label(self._features[trial % _BUFFER_SIZE])
            self._update_belief(self._labels[trial % _BUFFER_SIZE])

    def _apply_thresholds(self) -> None:
        """Compare the belief with the thresholds, to switch the hypothesis, train it, or end the search."""
        progress, belief = self._progress, self._belief
        best = int(belief.argmax())
        is_buffer_full = progress.trial - progress.unlearnt == _BUFFER_SIZE
        is_above_threshold = belief[best] > _SWITCH_THRESHOLD.compute_value(progress.hazard)
        if best != self._hypotheses.current and (is_above_threshold or is_buffer_full):
            self._switch_hypothesis(best)
        current = self._hypotheses.current
        if current >= 0 and (belief[current] > 0.5 or is_buffer_full):
            self._train_on_pending_trials()
            progress.is_searching = bool(belief[current] < _STOP_THRESHOLD.compute_value(progress.hazard))

    def _switch_hypothesis(self, hypothesis: int) -> None:
        """Start a block under `hypothesis`. If it is `new_rule`, allocate a library entry for it."""
        progress, hypotheses, library = self._progress, self._hypotheses, self.atoms.library
        is_new = hypothesis == hypotheses.new_rule
        if is_new:
            hypothesis = library.add_entry(self._settings.readout_sd)
            self._belief[hypothesis] = self._belief[hypotheses.new_rule]
            self._belief[hypotheses.new_rule] = 0
        for atom in hypotheses.get_atoms(hypothesis):
            if atom < hypotheses.entry_count:
                library.mark_used(atom)
        if hypotheses.current >= 0:
            progress.blocks += 1
            length = max(progress.unlearnt - progress.block_start, 1)
            window = min(progress.blocks + 1, _BLOCK_LENGTH_WINDOW)
            progress.block_length += (length - progress.block_length) / window
        progress.block_start = progress.unlearnt
        hypotheses.record_block(hypothesis, is_new)
        self._switch_priors[:] = hypotheses.compute_switch_priors(self.atoms.is_available)

    def _train_on_pending_trials(self) -> None:
        """Update the current hypothesis and `false_feedback` with the trials from `progress.unlearnt` on."""
        progress, current = self._progress, self._hypotheses.current
        is_entry = current < self._hypotheses.entry_count
        for trial in range(progress.unlearnt, progress.trial):
            features = self._features[trial % _BUFFER_SIZE]
            label = bool(self._labels[trial % _BUFFER_SIZE])
            if not is_entry or self.atoms.library.is_trained(current):
                probability = (
                    self._predict_with_current_hypothesis(features)
                    if progress.is_searching
                    else self._probability
                )
                likelihood = probability if label else 1 - probability
                progress.trusted_trials += 1
                progress.false_feedback = estimate_noise(
                    progress.false_feedback, likelihood, progress.trusted_trials
                )
            if is_entry and self.atoms.train_entry(current, features, label, progress.false_feedback):
                self.update_count += 1
        progress.unlearnt = progress.trial
