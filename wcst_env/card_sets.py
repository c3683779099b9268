"""Sample the cards of the choice task, so that they reveal as little as possible about the rule.

A set of cards is proposed without regard to the current rule, except that it includes that rule's values. On
each factor that a rule tests, the cards have distinct values, the tested ones first. Those values go to the
cards that follow the fewest rules so far. A proposal is accepted if exactly one card follows the rule.

If each rule tests one value, no factor has more tested values than there are cards, and every combination
has an image, all proposals are accepted under every rule. The cards are then independent of the rule.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wcst_env.datasets.protocols import RulePartition, StimulusSet
from wcst_env.rules import Rule

_MAX_PROPOSALS = 32
"""After this many rejected proposals, a trial's cards are sampled independently. It affects seeded trials."""
_KEY_BASE = 1_000_003

# The ranks of a factor's values. The lowest ranks are assigned to cards first, and ties are broken at random.
_CURRENT, _TESTED, _UNTESTED, _REPEATED_UNTESTED, _REPEATED_TESTED = range(5)


class _Candidates(NamedTuple):
    """The values that one factor may have in a set of cards, repeated if fewer than `card_count` exist."""

    values: np.ndarray
    ranks: np.ndarray
    is_simple_rule: np.ndarray
    """For each of `values`, whether a rule tests that value and nothing else."""


class CardSetSampler:
    """Samples sets of `card_count` cells of `stimulus_set` for an episode with `rules`."""

    def __init__(self, stimulus_set: StimulusSet, rules: Sequence[Rule], card_count: int) -> None:
        self._stimulus_set = stimulus_set
        self._card_count = card_count
        factors = sorted({factor for rule in rules for factor, _ in rule.tests})
        self._candidates = {factor: self._list_candidates(factor, rules) for factor in factors}
        keys = _hash_rows(stimulus_set.cells[:, factors])
        self._cells_by_key = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._cells_by_key]

    def sample_cells(self, rule: Rule, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, card_count) cell indices. In each row, one random card follows `rule`."""
        partition = self._stimulus_set.partition_cells(rule)
        cells = np.empty((count, self._card_count), np.int64)
        pending = np.arange(count)
        for _ in range(_MAX_PROPOSALS):
            proposals, exists = self._find_cells(self._propose_values(rule, len(pending), rng), rng)
            is_accepted = exists.all(axis=1) & (partition.labels[proposals].sum(axis=1) == 1)
            cells[pending[is_accepted]] = proposals[is_accepted]
            pending = pending[~is_accepted]
            if not len(pending):
                return cells
        cells[pending] = self._sample_independent_cells(partition, len(pending), rng)
        return cells

    def _list_candidates(self, factor: int, rules: Sequence[Rule]) -> _Candidates:
        values = np.unique(self._stimulus_set.cells[:, factor])
        is_tested = np.isin(values, _get_tested_values(rules, factor))
        ranks = np.where(is_tested, _TESTED, _UNTESTED)
        if (shortfall := self._card_count - len(values)) > 0:
            repeated_ranks = np.where(is_tested, _REPEATED_TESTED, _REPEATED_UNTESTED)
            ranks = np.append(ranks, np.tile(repeated_ranks, shortfall))
            values = np.tile(values, shortfall + 1)
        simple_rules = [rule for rule in rules if len(rule.tests) == 1]
        return _Candidates(values, ranks, np.isin(values, _get_tested_values(simple_rules, factor)))

    def _propose_values(self, rule: Rule, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the values of the tested factors in `count` proposals: (count, card_count, factors)."""
        shape = (count, self._card_count)
        rows = np.arange(count)[:, None]
        proposals = np.empty((*shape, len(self._candidates)), np.int64)
        rule_counts = np.zeros(shape)
        for column, (factor, (values, ranks, is_simple_rule)) in enumerate(self._candidates.items()):
            is_current = (ranks == _TESTED) & np.isin(values, _get_tested_values([rule], factor))
            current_ranks = np.where(is_current, _CURRENT, ranks)
            selected = _argsort_randomly(np.tile(current_ranks, (count, 1)), rng)[:, : self._card_count]
            # Sorting again removes the order that `current_ranks` gave, which would reveal the rule.
            selected = selected[rows, _argsort_randomly(~is_simple_rule[selected], rng)]
            cards = _argsort_randomly(rule_counts, rng)
            proposals[rows, cards, column] = values[selected]
            rule_counts[rows, cards] += is_simple_rule[selected]
        return proposals

    def _find_cells(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each row of factor `values`, return a random matching cell's index and whether one exists."""
        keys = _hash_rows(values)
        starts = np.searchsorted(self._sorted_keys, keys)
        cell_counts = np.searchsorted(self._sorted_keys, keys, side="right") - starts
        offsets = rng.integers(np.maximum(cell_counts, 1))
        return self._cells_by_key.take(starts + offsets, mode="clip"), cell_counts > 0

    def _sample_independent_cells(
        self, partition: RulePartition, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `count` rows of random cells of `partition`, with exactly one positive cell in each."""
        cells = rng.choice(partition.negative_indices, (count, self._card_count))
        correct_cards = rng.integers(self._card_count, size=count)
        cells[np.arange(count), correct_cards] = rng.choice(partition.positive_indices, count)
        return cells


def _get_tested_values(rules: Sequence[Rule], factor: int) -> list[int]:
    return [value for rule in rules for tested_factor, value in rule.tests if tested_factor == factor]


def _argsort_randomly(ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices that sort each row of the integer `ranks`, with ties in random order."""
    return np.argsort(ranks + rng.random(ranks.shape), axis=1, kind="stable")


def _hash_rows(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit polynomial hash of the integer `values` along their last axis."""
    return values.astype(np.uint64) @ np.full(values.shape[-1], _KEY_BASE, np.uint64).cumprod()
