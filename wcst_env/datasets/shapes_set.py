"""3D Shapes as a stimulus set."""

from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np

from wcst_env import factors
from wcst_env.datasets.protocols import ImageSource, RulePartition
from wcst_env.rendering.renderer import get_renderer
from wcst_env.rules import CELLS, DEFAULT_RULES, RULE_FACTORS, Rule, parse_rule


class ShapesStimulusSet:
    """The `StimulusSet` of 3D Shapes. Images are read from `file`, or rendered if it is None."""

    cells = CELLS
    parse_rule = staticmethod(parse_rule)

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self.pose_sizes = {
            factor: size for factor, size in enumerate(factors.SIZES) if factor not in RULE_FACTORS
        }

    @property
    def values(self) -> dict[str, tuple[str, ...]]:
        """The names of each factor's values. Scales and orientations are formatted as numbers."""
        value_names = dict.fromkeys(factors.FACTORS[:3], factors.COLOURS) | {"shape": factors.SHAPES}
        return {
            name: value_names.get(name) or tuple(f"{value:.3g}" for value in values)
            for name, values in zip(factors.FACTORS, factors.VALUES, strict=True)
        }

    @cached_property
    def source(self) -> ImageSource:
        """The renderer, or the reader of the file. It is created on first use."""
        if self._file is None:
            return get_renderer()
        from wcst_env.datasets.shapes3d import Shapes3DImageSource  # it imports tqdm

        return Shapes3DImageSource(self._file)

    def get_default_rules(self) -> tuple[str, ...]:
        """Return the paper's twelve rules."""
        return DEFAULT_RULES

    @staticmethod
    @cache
    def partition_cells(rule: Rule) -> RulePartition:
        """Return the partition of `cells` by `rule`."""
        return RulePartition.from_labels(rule(CELLS))

    @staticmethod
    @lru_cache
    def get_neutral_cells(rules: tuple[Rule, ...]) -> np.ndarray:
        """Return the indices of the cells that have only values that `rules` test.

        A factor with fewer than two tested values is not restricted.
        """
        tests = {test for rule in rules for test in rule.tests}
        mask = np.ones(len(CELLS), bool)
        for factor in RULE_FACTORS:
            values = [value for tested_factor, value in tests if tested_factor == factor]
            if len(values) > 1:
                mask &= np.isin(CELLS[:, factor], values)
        return np.flatnonzero(mask)
