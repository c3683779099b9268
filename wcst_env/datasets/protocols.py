"""The interfaces of stimulus sets and image sources.

A *scene* is a row of factor indices, which identifies one image. A *pose factor* is one that no rule can
test, such as the scale in 3D Shapes. A *cell* is a scene whose pose factors have not yet been sampled.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from wcst_env.rules import DEFAULT_RULES, Rule


class ImageSource(Protocol):
    """A function from scenes to images."""

    @property
    def fingerprint(self) -> str:
        """An identifier of the pixels. Results and pretrained weights record it."""

    @property
    def batch_size(self) -> int:
        """The preferred number of images for one call."""

    def __call__(self, factors: np.ndarray) -> Any:
        """Return a new (n, 64, 64, 3) uint8 array with the images of the (n, factors) indices."""


class RulePartition(NamedTuple):
    """The cells of a stimulus set, partitioned by whether they follow a rule."""

    negative_indices: np.ndarray
    positive_indices: np.ndarray
    labels: np.ndarray
    """Whether each cell follows the rule: (cells,) bool."""

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> "RulePartition":
        """Return the partition in which the cells whose entry in `labels` is true are positive."""
        return cls(np.flatnonzero(~labels), np.flatnonzero(labels), labels)


class StimulusSet(Protocol):
    """A set of images, with the rules that can be defined on their factors."""

    pose_sizes: dict[int, int]
    """The number of values of each pose factor, keyed by the factor's index."""

    @property
    def values(self) -> dict[str, tuple[str, ...]]:
        """The names of each factor's values, keyed by the factor's name."""

    @property
    def source(self) -> ImageSource:
        """The source of the set's images."""

    @property
    def cells(self) -> np.ndarray:
        """The (cells, factors) indices that trials are sampled from."""

    def get_default_rules(self) -> tuple[str, ...]:
        """Return the names of the rules to use if the user names none."""

    def parse_rule(self, text: str) -> Rule:
        """Return the rule that `text` names, or raise `InputError`."""

    def partition_cells(self, rule: Rule) -> RulePartition:
        """Return the partition of `cells` by `rule`. Raise `InputError` if either part is empty."""

    def get_neutral_cells(self, rules: tuple[Rule, ...]) -> np.ndarray:
        """Return the indices of the cells to sample from when the images must not favour one of `rules`."""


def normalise_rule_names(stimulus_set: StimulusSet, texts: Iterable[str]) -> tuple[str, ...]:
    """Return the canonical name of each rule in `texts`. `DEFAULT_RULES` maps to the set's defaults."""
    texts = tuple(texts)
    if texts == DEFAULT_RULES:
        return stimulus_set.get_default_rules()
    return tuple(stimulus_set.parse_rule(text).name for text in texts)
