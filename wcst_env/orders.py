"""Orders, which determine the rule of each block.

An order is built for each episode as `Order(rules, rng)`, with the names of the episode's rules.
"""

from collections.abc import Callable, Collection, Sequence
from operator import ne
from typing import Any, Protocol

import numpy as np

from wcst_env.common.errors import InputError
from wcst_env.common.validation import validate_integer
from wcst_env.graphs import Visit

MAX_BLOCKS = 1_000_000
_MAX_SHUFFLE_ATTEMPTS = 100
_ROW_SUM_TOLERANCE = 0.02
"""The maximum deviation from 1 of a row sum of `transitions`, so that [0.33, 0.33, 0.33] is valid."""
_NO_RULE = -1


class Order(Protocol):
    """A custom order, built for each episode as `Order(rules, rng)`. It needs no base class.

    `rules` are the names of the episode's rules, and all randomness must come from the NumPy generator `rng`.
    The optional attribute `length` is the number of blocks in a sequence, by default `len(rules)`. An order
    with the attribute `moves`, the names of its moves, returns a `Visit` for each block.
    """

    def next_block(self) -> int | Visit:
        """Return the next block's rule, as an index into `rules`."""


OrderFactory = Callable[[Sequence[str], np.random.Generator], Order]


class SequenceOrder:
    """An order that repeats one base sequence of the rules, or shuffles it.

    Args:
        rules: The names of the episode's rules.
        rng: The generator of the permutations.
        base_sequence: The rule name of each block. By default it is a random permutation of `rules`.
        shuffled_sequences: The sequences to shuffle, numbered from 1. None shuffles all of them.
    """

    def __init__(
        self,
        rules: Sequence[str],
        rng: np.random.Generator,
        base_sequence: Sequence[str] = (),
        shuffled_sequences: Collection[int] | None = None,
    ) -> None:
        if base_sequence:
            self._base_sequence = [rules.index(name) for name in base_sequence]
        else:
            self._base_sequence = rng.permutation(len(rules)).tolist()
        self.length = len(self._base_sequence)
        self._rng = rng
        self._shuffled_sequences = shuffled_sequences
        self._block_index = 0
        self._last_rule = _NO_RULE

    def next_block(self) -> int:
        """Return the next block's rule, as an index into `rules`."""
        sequence_index, offset = divmod(self._block_index, self.length)
        if offset == 0:
            self._current_sequence = self._build_sequence(sequence_index + 1)
        self._block_index += 1
        self._last_rule = self._current_sequence[offset]
        return self._last_rule

    def _build_sequence(self, sequence_number: int) -> list[int]:
        if self._shuffled_sequences is None:
            return self._shuffle_sequence()
        if sequence_number in self._shuffled_sequences:
            return self._shuffle_sequence(next_rule=self._base_sequence[0], must_differ=True)
        return self._base_sequence

    def _shuffle_sequence(self, next_rule: int = _NO_RULE, must_differ: bool = False) -> list[int]:
        """Return a permutation of the base sequence, if possible with no rule in two consecutive blocks.

        `next_rule` is the rule of the block after the sequence. `must_differ` rejects the base sequence.
        """
        sequence = self._base_sequence
        for _ in range(_MAX_SHUFFLE_ATTEMPTS):
            candidate = self._base_sequence.copy()
            self._rng.shuffle(candidate)
            if must_differ and candidate == self._base_sequence:
                continue
            sequence = candidate
            if all(map(ne, [self._last_rule, *sequence], [*sequence, next_rule])):
                break
        return sequence


class MarkovChain:
    """An order in which rule j follows rule i with probability `transitions[i, j]`. The start is uniform."""

    def __init__(self, rules: Sequence[str], rng: np.random.Generator, transitions: np.ndarray) -> None:
        if len(transitions) != len(rules):
            raise InputError(
                f"transitions has {len(transitions)} rows, but an episode has {len(rules)} rules. It needs a "
                "row and a column for each."
            )
        self._transitions = transitions
        self._rng = rng
        self._next_rule = int(rng.integers(len(rules)))

    def next_block(self) -> int:
        """Return the next block's rule, as an index into `rules`."""
        rule = self._next_rule
        row = self._transitions[rule]
        self._next_rule = int(self._rng.choice(len(row), p=row / row.sum()))
        return rule


def get_sequence_length(order: Any, rule_count: int) -> int:
    """Return the number of blocks in a sequence of `order`: its `length`, or by default `rule_count`."""
    if not hasattr(order, "next_block"):
        raise InputError(
            f"An order needs the method next_block(), which {type(order).__name__} does not define."
        )
    return validate_integer(getattr(order, "length", rule_count), "An order's length", 1, MAX_BLOCKS)


def validate_transitions(values: Any) -> tuple[tuple[float, ...], ...]:
    """Return `values` as a square matrix of probabilities. A flat list is read in row-major order."""
    message = "transitions must be a square matrix of numbers, such as [[0, 1], [0.5, 0.5]]."
    try:
        matrix = np.array(values).astype(float, casting="same_kind")
        if matrix.ndim == 1:
            size = round(len(matrix) ** 0.5)
            matrix = matrix.reshape(size, size)
    except (TypeError, ValueError):
        raise InputError(message) from None
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise InputError(message)
    for index, row in enumerate(matrix):
        if not (row.min() >= 0 and abs(row.sum() - 1) <= _ROW_SUM_TOLERANCE):
            raise InputError(
                f"Row {index} of transitions sums to {row.sum():g}, and its minimum is {row.min():g}. A row "
                "holds the probabilities of the next rule, so it must sum to 1 and have no negative entry."
            )
    return tuple(tuple(row.tolist()) for row in matrix)
