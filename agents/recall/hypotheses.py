"""The hypothesis space of `winn-recall`, and the prior over it after a switch.

An *atom* is an entry of the context library or a concept (a cluster of unlabelled images). Hypotheses are
indexed in this order: the atoms, each pair of atoms joined by "and", each pair joined by "or", and last
`new_rule`, a rule that is none of these.
"""

from typing import NamedTuple

import numpy as np

from agents.recall.features import CONCEPT_COUNT
from agents.recall.order import HISTORY, OrderModel
from agents.recall.settings import RecallSettings

_MAX_PAIRED_ENTRIES = 64
"""The number of library entries that form pairs. The pair count grows with its square."""
_ENTRY, _CONCEPT, _PAIR_OF_ENTRIES, _OTHER_PAIR, _NEW_RULE = range(5)
_KIND_PSEUDOCOUNTS = (1.0, 1.0, 0.2, 0.1, 0.5)
"""The prior count of blocks for each of those five kinds of hypothesis."""
_INITIAL_NOVELTY = 0.9
_MIN_NOVELTY = 0.02
_NOVELTY_WINDOW = 6


class _IndexedHistory(NamedTuple):
    """The history in the form that `OrderModel` takes."""

    hypotheses: np.ndarray
    """The distinct hypotheses in the history, sorted."""
    indices: np.ndarray
    """For each block, the index into `hypotheses`, or -1."""
    is_possible: np.ndarray
    """A mask of the `hypotheses` that may follow a switch: all except the current one."""


class HypothesisSpace:
    """The hypotheses of one run, and the history of the hypothesis assigned to each block.

    Attributes:
        entry_count: The number of atoms that are library entries.
        new_rule: The index of the last hypothesis, which represents any rule that no other one does.
        history: The hypothesis of each of the last blocks, or -1.
    """

    def __init__(self, settings: RecallSettings) -> None:
        self.entry_count = settings.capacity
        self._atom_count = settings.capacity + CONCEPT_COUNT
        if settings.pairs:
            paired = np.r_[: min(self.entry_count, _MAX_PAIRED_ENTRIES), self.entry_count : self._atom_count]
        else:
            paired = np.arange(0)
        self._pairs = paired[np.array(np.triu_indices(len(paired), 1))]  # (2, pair count)
        pair_kinds = np.where(self._pairs[1] < self.entry_count, _PAIR_OF_ENTRIES, _OTHER_PAIR)
        atom_kinds = [_ENTRY] * self.entry_count + [_CONCEPT] * CONCEPT_COUNT
        self._kinds = np.r_[atom_kinds, pair_kinds, pair_kinds, _NEW_RULE]
        self.new_rule = len(self._kinds) - 1

        self.history = np.full(HISTORY, -1)
        self._order = OrderModel(settings.order_depth)
        self._kind_counts = np.array(_KIND_PSEUDOCOUNTS)
        self._novelty = np.array(_INITIAL_NOVELTY)
        """The moving average of the fraction of blocks whose hypothesis was not in the history."""

    @property
    def current(self) -> int:
        """The current block's hypothesis, or -1 until the first block has been assigned one."""
        return int(self.history[-1])

    def get_atoms(self, hypothesis: int) -> np.ndarray:
        """Return the indices of the one or two atoms of `hypothesis`."""
        pair = hypothesis - self._atom_count
        return np.array([hypothesis]) if pair < 0 else self._pairs[:, pair % self._pairs.shape[1]]

    def predict_hypotheses(self, atom_probabilities: np.ndarray, base_rate: float) -> np.ndarray:
        """Return the probability of a positive label under every hypothesis. `new_rule` has `base_rate`."""
        first, second = atom_probabilities[self._pairs]
        both = first * second
        return np.concatenate([atom_probabilities, both, first + second - both, [base_rate]])

    def predict_hypothesis(self, hypothesis: int, atom_probabilities: np.ndarray) -> float:
        """Return the probability of a positive label under `hypothesis`, from `atom_probabilities`."""
        is_disjunction = hypothesis >= self._atom_count + self._pairs.shape[1]
        both = atom_probabilities.prod()
        return float(atom_probabilities.sum() - both if is_disjunction else both)

    def compute_switch_priors(self, is_available: np.ndarray) -> np.ndarray:
        """Return the priors (2, hypotheses) after a switch, given the mask `is_available` of atoms.

        Row 0 is for a switch from the current hypothesis, and row 1 for one from any other.
        """
        is_pair_available = is_available[self._pairs].all(axis=0)
        is_novel = np.concatenate([is_available, is_pair_available, is_pair_available, [True]])
        seen, indices, is_possible = self._index_history()
        is_novel[seen] = False
        # Each kind's count is divided equally among its novel hypotheses.
        novel_counts = np.bincount(self._kinds, is_novel)[self._kinds].clip(1)
        weights = self._kind_counts[self._kinds] * is_novel / novel_counts
        novelty = max(float(self._novelty), _MIN_NOVELTY) if is_possible.any() else 1
        priors = np.tile(novelty * weights / weights.sum(), (2, 1))
        priors[0, seen] = (1 - novelty) * self._order.predict(indices, is_possible)
        priors[1, seen] = (1 - novelty) / max(len(seen), 1)
        return priors

    def record_block(self, hypothesis: int, is_new: bool) -> None:
        """Append `hypothesis` to `history`. If `is_new`, first erase earlier uses of its entry index."""
        if is_new:
            stale = [
                past for past in np.unique(self.history) if past >= 0 and hypothesis in self.get_atoms(past)
            ]
            self.history[np.isin(self.history, stale)] = -1
        seen, indices, is_possible = self._index_history()
        is_novel = hypothesis not in seen
        if is_novel:
            self._kind_counts[_NEW_RULE if is_new else self._kinds[hypothesis]] += 1
        else:
            self._order.update_scores(indices, is_possible, int(np.searchsorted(seen, hypothesis)))
        self._novelty += (is_novel - self._novelty) / _NOVELTY_WINDOW
        self.history[:] = np.append(self.history[1:], hypothesis)

    def state(self) -> dict[str, np.ndarray]:
        """Return the history and the prior's statistics, not copied, by their keys in a saved agent."""
        return {
            "history": self.history,
            "scores": self._order.scores,
            "met": self._kind_counts,
            "novelty": self._novelty,
        }

    def _index_history(self) -> _IndexedHistory:
        seen = np.unique(self.history[self.history >= 0])
        indices = np.where(self.history < 0, -1, np.searchsorted(seen, self.history))
        return _IndexedHistory(seen, indices, seen != self.current)
