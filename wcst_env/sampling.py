"""Sample labelled images for pretraining."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wcst_env.common.env_base import validate_seed
from wcst_env.common.fields import validate_value
from wcst_env.common.validation import validate_integer
from wcst_env.datasets.protocols import StimulusSet, normalise_rule_names
from wcst_env.datasets.samplers import apply_poses, sample_balanced_scenes, sample_poses
from wcst_env.datasets.sources import open_stimulus_set
from wcst_env.options import OptionalRules
from wcst_env.rules import RuleEvaluator

MAX_IMAGES = 1_000_000
_STREAM = 6
"""Appended to the seed of `sample`, so that its random numbers differ from those of an episode."""


class Sample(NamedTuple):
    """Images, and whether each follows each rule."""

    images: np.ndarray
    """(n, 64, 64, 3) uint8."""
    labels: np.ndarray
    """(n, rules) bool."""


def sample(rules: Iterable[str], n: int, seed: int = 0, images: str = "rendered") -> Sample:
    """Sample `n` labelled images, which take 12 kB each.

    About `n / len(rules)` images are sampled for each rule, and half of those follow it.

    Args:
        rules: The rules to label the images by, such as `["red wall", "cube"]`. With none, all images are
            equally likely.
        n: The number of images.
        seed: The same seed gives the same images.
        images: The source of the images, as for the environment. A set of your own is sampled only from
            its pretraining split, which the environment never shows.
    """
    stimulus_set = open_stimulus_set(images, pretraining=True)
    factors, labels = sample_labelled_scenes(stimulus_set, rules, n, seed)
    return Sample(stimulus_set.source(factors), labels)


def sample_labelled_scenes(
    stimulus_set: StimulusSet, rules: Iterable[str], n: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, factors) scenes and (n, rules) labels of `sample`, without rendering the images."""
    names = normalise_rule_names(stimulus_set, validate_value(rules, OptionalRules, "rules"))
    parsed_rules = [stimulus_set.parse_rule(name) for name in names]
    rng = np.random.default_rng([validate_seed(seed) or 0, 0, _STREAM])
    n = validate_integer(n, "n", 1, MAX_IMAGES)
    if not parsed_rules:
        cells = rng.integers(len(stimulus_set.cells), size=n)
        factors = apply_poses(stimulus_set, cells, sample_poses(stimulus_set, n, rng))
        return factors.astype(np.intp), np.zeros((n, 0), bool)
    counts = map(len, np.array_split(np.arange(n), len(parsed_rules)))
    scenes = [
        sample_balanced_scenes(stimulus_set, rule, count, rng)
        for rule, count in zip(parsed_rules, counts, strict=True)
    ]
    factors = rng.permutation(np.concatenate(scenes)).astype(np.intp)
    return factors, RuleEvaluator(parsed_rules)(factors)
