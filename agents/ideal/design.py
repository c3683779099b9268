"""An observer's prior knowledge of a card-sorting task. A stored run's metadata holds all of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from wcst_env import Graph, Options
from wcst_env.options import make_builtin_graph
from wcst_env.rules import Rule, RuleEvaluator

CHUNK_SIZE = 16_384
"""The maximum number of trials for which every rule's label is held in memory."""
_EXPECTED_SEARCH_TRIALS = 4
"""The approximate number of trials before the streak that ends a block by criterion."""


@dataclass(frozen=True)
class TaskDesign:
    """The rules of a task, and the distribution of its blocks and images."""

    options: Any
    """The environment's options, as attributes."""
    evaluate_rules: RuleEvaluator
    """A function from (trials, factors) to each rule's label, (trials, rules)."""
    base_rates: np.ndarray
    """The fraction of all images that follows each rule."""
    has_moves: bool
    """Whether the order has moves, whose cue reveals the start of each block."""
    graph: Graph | None

    @classmethod
    def from_options(cls, options: Mapping[str, Any], facts: Mapping[str, Any]) -> "TaskDesign":
        """Build the design from an environment's `options` and the `facts` that `describe_task` returns."""
        all_options: Any = SimpleNamespace(**vars(Options()) | dict(options))
        evaluate_rules = RuleEvaluator([Rule("", tests, threshold) for tests, threshold in facts["tests"]])
        if "edges" in facts:
            graph: Graph | None = Graph(facts["edges"], facts["moves"])
        else:
            graph = make_builtin_graph(all_options, all_options.rules_per_episode or len(all_options.rules))
        return cls(all_options, evaluate_rules, np.array(facts["shares"]), bool(facts["moves"]), graph)

    @property
    def has_statistics(self) -> bool:
        """Whether the distribution of the images depends on the active rule."""
        return self.options.sampling == "balanced"

    @property
    def has_countable_blocks(self) -> bool:
        """Whether the number of trials, or of correct answers, is informative about the end of a block."""
        return self.options.block_end != "chance"

    @property
    def has_exact_block_end(self) -> bool:
        """Whether counting trials or correct answers determines the trial at which a block ends."""
        return self.has_countable_blocks and self.options.block_length_jitter < 2

    @property
    def mean_hazard(self) -> float:
        """The probability of a switch at any trial, for an observer that does not count trials."""
        length = self.options.block_length
        if self.options.block_end == "criterion":
            length = min(length, self.options.criterion + _EXPECTED_SEARCH_TRIALS)
        return min(1 / length, 0.5) if self.has_countable_blocks else 1 / length

    def compute_hazards(self) -> np.ndarray:
        """Return, for each n, the probability that a jittered block has length n, given at least n."""
        half_range = self.options.block_length_jitter // 2
        lengths = self.options.block_length + 2 * np.arange(-half_range, half_range + 1)
        hazards = np.zeros(lengths[-1] + 2)
        hazards[lengths] = 1 / np.arange(len(lengths), 0, -1)
        hazards[-1] = 1
        return hazards

    def compute_image_likelihoods(self) -> np.ndarray:
        """Return the likelihood ratio of balanced to uniform sampling for each label: (2, rules)."""
        return 0.5 / np.array([1 - self.base_rates, self.base_rates])
