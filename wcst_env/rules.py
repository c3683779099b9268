"""Rules, and the parser of those of 3D Shapes: "red wall", "cube", "blue floor or sphere"."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice
from wcst_env.factors import COLOURS, FACTORS, SHAPES, SIZES

RULE_FACTORS = tuple(FACTORS.index(name) for name in ("floor", "wall", "object", "shape"))

# Each simple rule's name, with the factor and the value that it tests.
SIMPLE_RULES = {
    f"{colour} {FACTORS[factor]}": (factor, value)
    for factor in RULE_FACTORS[:3]
    for value, colour in enumerate(COLOURS)
} | {shape: (RULE_FACTORS[3], value) for value, shape in enumerate(SHAPES)}

DEFAULT_RULES = (
    *(f"{colour} {surface}" for surface in FACTORS[:3] for colour in ("red", "green", "blue")),
    *SHAPES[:3],
)

# One scene for each combination of the factors that rules can test; scale and orientation are 0.
_CELL_GRID = [size if factor in RULE_FACTORS else 1 for factor, size in enumerate(SIZES)]
CELLS = np.indices(_CELL_GRID, np.int8).reshape(6, -1).T


@dataclass(frozen=True)
class Rule:
    """A conjunction or disjunction of equality tests on a scene's factors."""

    name: str
    tests: tuple[tuple[int, int], ...]
    """Pairs of a factor's index and the value that it must have."""
    required_count: int
    """The number of `tests` that must hold: all of them for "and", and one for "or"."""

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        """Return whether each scene of the (..., factors) array follows the rule."""
        results = [factors[..., factor] == value for factor, value in self.tests]
        return np.sum(results, axis=0) >= self.required_count


class RuleEvaluator:
    """A function that evaluates several rules at once, from (n, factors) scenes to (n, rules) bool labels."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._factors, self._values = np.transpose([test for rule in rules for test in rule.tests])
        self._offsets = np.cumsum([0, *(len(rule.tests) for rule in rules[:-1])])
        self._required_counts = np.array([rule.required_count for rule in rules])

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        results = factors[:, self._factors] == self._values
        return np.add.reduceat(results, self._offsets, axis=1, dtype=np.int16) >= self._required_counts


def combine_terms(
    text: str, terms: dict[str, tuple[int, int]], operators: Iterable[str], scenes: np.ndarray
) -> Rule:
    """Return the rule that combines `terms`, with a canonical name.

    Args:
        text: The rule as the user wrote it, for error messages.
        terms: The factor and value that each term tests, keyed by the term's name.
        operators: The words between the terms, which must be all "and" or all "or".
        scenes: The scenes over which the rule must not be constant.
    """
    operator, *other_operators = {word.casefold() for word in operators} or {"and"}
    if other_operators:
        raise InputError(f"The rule {text!r} mixes 'and' with 'or', which is ambiguous. Use one of them.")
    names = sorted(terms, key=terms.__getitem__)
    required_count = 1 if operator == "or" else len(names)
    rule = Rule(f" {operator} ".join(names), tuple(terms[name] for name in names), required_count)
    labels = rule(scenes)
    if labels.all() or not labels.any():
        raise InputError(
            f"The rule {text!r} gives every image the same answer, since "
            f"{'all' if labels.any() else 'none'} of them follow it. Choose one that varies."
        )
    return rule


@cache
def parse_rule(text: str) -> Rule:
    """Parse a rule of 3D Shapes in any letter case. "wall=red" is "red wall", and "red" is "red object"."""
    parts = re.split(r"\b(and|or)\b", re.sub(r"[\s_=:-]+", " ", text.casefold()))
    terms = {name: SIMPLE_RULES[name] for name in map(_parse_term, parts[::2])}
    return combine_terms(text, terms, parts[1::2], CELLS)


def _parse_term(text: str) -> str:
    """Return the key of `SIMPLE_RULES` that `text` names, with its words in either order."""
    words = sorted((word for word in text.split() if word != "shape"), key=FACTORS.__contains__)
    if len(words) == 1 and words[0] in COLOURS:
        words.append("object")
    return match_choice(" ".join(words), SIMPLE_RULES, "rule")


def sample_rules(seed: int) -> tuple[str, ...]:
    """Return twelve rule names for `seed`: three random values of each of floor, wall, object and shape."""
    rng = np.random.default_rng(seed)
    tests = {(factor, value) for factor in RULE_FACTORS for value in rng.permutation(SIZES[factor])[:3]}
    return tuple(name for name, test in SIMPLE_RULES.items() if test in tests)
