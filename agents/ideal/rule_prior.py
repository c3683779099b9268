"""The prior probability of a block's rule, given the rules of earlier blocks, for each kind of order.

A *location* is a node if the order walks a graph, and otherwise the index of a block.
"""

import math
from array import array
from collections.abc import Callable, Sequence

import numpy as np

from agents.ideal.design import TaskDesign
from agents.recall.order import HISTORY, OrderModel

UNKNOWN_RULE = -1


class RulePrior:
    """The rules that are known so far in an episode, and the distribution of the others."""

    def __init__(self, design: TaskDesign) -> None:
        self._options = design.options
        self._graph = design.graph
        self._rule_count = len(design.options.rules)
        self._episode_rule_count = design.options.rules_per_episode or self._rule_count
        self.known_rules = array("q")
        """The index of the rule at each location, or `UNKNOWN_RULE`."""
        self.order_model = OrderModel()
        """The learnt model of an order whose distribution the options do not specify."""
        order = design.options.order
        self._compute_weights: Callable[[int], np.ndarray]
        if design.graph:
            self._compute_weights = self._compute_graph_weights
        elif order in ("fixed", "shuffled") or isinstance(order, list | tuple):
            self._compute_weights = self._compute_sequence_weights
        elif order == "markov" and not design.options.rules_per_episode:
            self._compute_weights = self._compute_markov_weights
        else:
            self._compute_weights = self._compute_learnt_weights

    def predict_rule(self, location: int) -> np.ndarray:
        """Return the probability of each rule at `location`."""
        weights = self._compute_weights(location)
        return weights / weights.sum() if weights.any() else np.full(self._rule_count, 1 / self._rule_count)

    def replace_rule(self, location: int, rule: int) -> int:
        """Set the rule at `location` to `rule`, without training the order model. Return the previous one."""
        self.known_rules.extend([UNKNOWN_RULE] * (location + 1 - len(self.known_rules)))
        previous_rule = self.known_rules[location]
        self.known_rules[location] = rule
        return previous_rule

    def record_rule(self, location: int, rule: int) -> None:
        """Record the revealed `rule` of a block at `location`, and train the order model if it is in use."""
        self.replace_rule(location, rule)
        if self._compute_weights == self._compute_learnt_weights:
            self.order_model.update_scores(self._get_history(location), np.ones(self._rule_count, bool), rule)

    def clear_rules(self) -> None:
        """Discard the known rules and the order model's scores."""
        del self.known_rules[:]
        self.order_model.scores[:] = 0

    def _compute_learnt_weights(self, block: int) -> np.ndarray:
        return self.order_model.predict(self._get_history(block), np.ones(self._rule_count, bool))

    def _compute_markov_weights(self, block: int) -> np.ndarray:
        previous_rule = self._get_rule(block - 1)
        if previous_rule == UNKNOWN_RULE:
            return np.ones(self._rule_count)
        return np.array(self._options.transitions[previous_rule])

    def _compute_sequence_weights(self, block: int) -> np.ndarray:
        """Return the rules' weights at `block` under a fixed, shuffled or explicitly listed order."""
        options = self._options
        listed_rules = [] if isinstance(options.order, str) else [*map(options.rules.index, options.order)]
        length = len(listed_rules) or self._episode_rule_count
        sequence, position = divmod(block, length)
        if options.order != "shuffled" and sequence + 1 not in options.shuffled_sequences:
            if listed_rules:
                return self._count_rules([listed_rules[position]])
            first_fixed = next(n for n in range(sequence + 1) if n + 1 not in options.shuffled_sequences)
            fixed_rule = self._get_rule(first_fixed * length + position)
            if fixed_rule != UNKNOWN_RULE and first_fixed < sequence:
                return self._count_rules([fixed_rule])
        # Each of the episode's rules occurs once in a sequence, and none occurs twice in a row.
        first_sequence = self.known_rules[:length] if sequence > 0 else []
        episode_counts = self._count_rules(listed_rules or first_sequence)
        used_counts = self._count_rules(self.known_rules[block - position : block])
        remaining_counts = (episode_counts if episode_counts.sum() == length else 1) - used_counts
        return remaining_counts.clip(0) * (1 - self._count_rules([self._get_rule(block - 1)]))

    def _compute_graph_weights(self, node: int) -> np.ndarray:
        """Return the rules' weights at `node`, given that nodes are divided evenly among the rules."""
        if (rule := self._get_rule(node)) != UNKNOWN_RULE:
            return self._count_rules([rule])
        assert self._graph
        node_counts = self._count_rules(self.known_rules)
        max_node_count = math.ceil(len(self._graph) / self._episode_rule_count)
        seen_count = int(np.count_nonzero(node_counts))
        # The probability that a rule that has not been seen yet is one of the episode's.
        inclusion = max(self._episode_rule_count - seen_count, 0) / max(self._rule_count - seen_count, 1)
        return (max_node_count - node_counts).clip(0) * np.where(node_counts > 0, 1, inclusion)

    def _get_history(self, block: int) -> np.ndarray:
        return np.array(self.known_rules[max(block - HISTORY, 0) : block], int)

    def _get_rule(self, location: int) -> int:
        return self.known_rules[location] if 0 <= location < len(self.known_rules) else UNKNOWN_RULE

    def _count_rules(self, rules: Sequence[int]) -> np.ndarray:
        """Return how often each rule occurs in `rules`, as floats. `UNKNOWN_RULE` is not counted."""
        return np.bincount(np.asarray(rules, int) + 1, minlength=self._rule_count + 1)[1:].astype(float)
