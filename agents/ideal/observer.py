"""The ideal observer: a Bayesian filter over the true rules, which uses all information in the task.

Exact inference would have to keep every history of blocks, since a short block may pass undetected. So the
observer has hindsight: once it has ruled out that a block continues, the rules and boundaries of the finished
blocks are revealed to it. That can only help, so it remains an upper bound. The current rule is never
revealed.
"""

from array import array
from typing import Any, NamedTuple

import numpy as np

from agents.ideal.design import TaskDesign
from agents.ideal.rule_prior import UNKNOWN_RULE, RulePrior
from wcst_env.common.compiling import make_kernel_decorator

NO_LABEL = -1
_DEPTH = 3
"""The number of blocks in the belief: the current one and the next two, since a block may end undetected."""
_BLOCK_END_THRESHOLD = 0.005
"""A block counts as finished when the probability that it continues is below this value."""
_MIN_PROBABILITY = 1e-30
"""The substitute for a probability of 0, so that the filter recovers if the task departs from its design."""
_MIN_UNIFORM_WEIGHT = 1e-6
"""The minimum weight of the uniform distribution in a prior over rules."""


class ObservedTrials(NamedTuple):
    """Consecutive trials of one run. Each array has a leading axis of trials."""

    factors: np.ndarray
    previous_label: np.ndarray
    """The label that the previous trial's reward implied, or `NO_LABEL`."""
    block: np.ndarray
    rule: np.ndarray
    node: np.ndarray
    """The node, or 0 if the order is not a graph."""


class _BlockRecord(NamedTuple):
    """The true state of a block. Saved agents store the fields in this order."""

    block: int
    rule: int
    node: int
    first_trial: int


_RECORD_SIZE = len(_BlockRecord._fields)
_FIRST_TRIAL_OFFSET = _BlockRecord._fields.index("first_trial")


@make_kernel_decorator("agents.ideal")
def _update_belief(
    belief: np.ndarray,
    last_rule_labels: np.ndarray,
    successor_priors: np.ndarray,
    rule_labels: np.ndarray,
    previous_labels: np.ndarray,
    hazards: np.ndarray,
    block_age: int,
    image_likelihoods: np.ndarray,
    remaining_counts: np.ndarray,
    noise_rate: float,
    best_rule: int,
    probabilities: np.ndarray,
) -> int:
    """Filter trials until the block ends or a rule is twice as probable as `best_rule`. Return their count.

    belief[n, r] * successor_priors[n, r] is the probability that n more blocks have begun, and that the last
    of them has the rule r. `rule_labels` (trials, rules) is each rule's label of each image, and
    `last_rule_labels` is its label of the image before. If a block has a known number of images of each
    label, remaining_counts[label, r] is the number that remain under the rule r. Otherwise it is empty.
    `probabilities` (trials,) receives the probability that each image follows the active rule.
    """
    for trial in range(len(rule_labels)):
        inflow, total, current_block_mass, positive_mass = 0.0, 0.0, 0.0, 0.0
        for depth in range(_DEPTH):
            hazard = hazards[0 if depth else min(block_age + trial, len(hazards) - 1)]
            outflow = 0.0
            for rule in range(len(last_rule_labels)):
                mass = belief[depth, rule]
                if previous_labels[trial] >= 0:
                    mass *= 1 - noise_rate if last_rule_labels[rule] == previous_labels[trial] else noise_rate
                outflow += hazard * mass * successor_priors[depth, rule]
                label = np.intp(rule_labels[trial, rule])
                mass = ((1 - hazard) * mass + inflow) * image_likelihoods[label, rule]
                if len(remaining_counts) and not depth:
                    remaining_total = max(remaining_counts[0, rule] + remaining_counts[1, rule], 1)
                    mass *= max(2 * remaining_counts[label, rule] / remaining_total, _MIN_PROBABILITY)
                    remaining_counts[label, rule] = max(remaining_counts[label, rule] - 1, 0)
                belief[depth, rule] = mass
                total += mass * successor_priors[depth, rule]
                positive_mass += mass * successor_priors[depth, rule] * rule_labels[trial, rule]
            inflow = outflow
            if not depth:
                current_block_mass = total
        for rule in range(len(last_rule_labels)):
            last_rule_labels[rule] = rule_labels[trial, rule]
            for depth in range(_DEPTH):
                belief[depth, rule] = max(belief[depth, rule] / total, _MIN_PROBABILITY**2)
        probabilities[trial] = positive_mass / total
        if current_block_mass < _BLOCK_END_THRESHOLD * total or belief[0].max() > 2 * belief[0, best_rule]:
            return trial + 1
    return len(rule_labels)


class Observer:
    """The ideal observer of one run. `IdealSettings` documents `statistics` and `counting`."""

    def __init__(self, design: TaskDesign, statistics: bool = True, counting: bool = True) -> None:
        options = design.options
        rule_count = len(options.rules)
        self._design = design
        self._noise_rate = max(float(options.false_feedback), _MIN_PROBABILITY)
        uses_statistics = statistics and design.has_statistics
        self._image_likelihoods = (
            design.compute_image_likelihoods() if uses_statistics else np.ones((2, rule_count))
        )

        counts_to_end = counting and design.has_exact_block_end
        self._observes_switches = design.has_moves or counts_to_end
        if self._observes_switches:
            self._hazards = np.zeros(1)
        elif counting and design.has_countable_blocks:
            self._hazards = design.compute_hazards()
        else:
            self._hazards = np.array([design.mean_hazard])

        counts_labels = uses_statistics and counts_to_end and options.block_end == "length"
        # A block of odd length equals one that is a trial longer and whose last image is never shown.
        self._images_per_label = (options.block_length + 1) // 2
        self._remaining_counts = np.zeros((2 if counts_labels else 0, rule_count), np.int64)

        self._belief = np.zeros((_DEPTH, rule_count))
        self._last_rule_labels = np.zeros(rule_count, bool)
        self._prior = RulePrior(design)
        self._unrevealed_blocks = array("q")
        """The flattened `_BlockRecord`s from the block that the observer believes to be current onwards."""
        self._trial_count = np.zeros((), np.int64)
        self._successor_priors: np.ndarray | None = None
        self._best_rule = np.zeros((), np.int64)
        self.switch_count = 0
        """The number of switches that the last call of `predict_labels` detected."""

    def predict_labels(self, trials: ObservedTrials) -> np.ndarray:
        """Filter `trials`, and return whether each image follows the rule with a probability above 0.5."""
        rule_labels = self._design.evaluate_rules(trials.factors)
        probabilities = np.empty(len(trials.block))
        boundaries = (np.flatnonzero(trials.block[1:] != trials.block[:-1]) + 1).tolist()
        self.switch_count = 0
        for start, stop in zip([0, *boundaries], [*boundaries, len(probabilities)], strict=True):
            is_cued = self._record_block(trials, start)
            while start < stop:
                span = slice(start, start + 1 if is_cued else stop)
                start += self._filter_trials(
                    rule_labels[span], trials.previous_label[span], probabilities[span]
                )
                if is_cued or self._belief[0].sum() < _BLOCK_END_THRESHOLD:
                    self._reveal_finished_blocks(is_cued)
                    probabilities[start - 1] = self._belief[0] @ self._last_rule_labels
                    is_cued = False
        return probabilities > 0.5

    def reset_episode(self) -> None:
        """Discard all blocks, because a new episode has an independent order."""
        del self._unrevealed_blocks[:]
        self._prior.clear_rules()

    def get_state(self) -> dict[str, Any]:
        """Return the filter's mutable arrays, not copies, under the keys of saved agents."""
        return {
            "belief": self._belief,
            "due": self._remaining_counts,
            "said": self._last_rule_labels,
            "likeliest": self._best_rule,
            "known": self._prior.known_rules,
            "untold": self._unrevealed_blocks,
            "trial": self._trial_count,
            "order_scores": self._prior.order_model.scores,
        }

    def _filter_trials(
        self, rule_labels: np.ndarray, previous_labels: np.ndarray, probabilities: np.ndarray
    ) -> int:
        """Call `_update_belief` with the priors of `_best_rule`, and return the number of trials filtered."""
        current_belief = self._belief[0]
        if current_belief.max() > 2 * current_belief[self._best_rule]:
            self._best_rule[()] = current_belief.argmax()
            self._successor_priors = None
        if self._successor_priors is None:
            self._successor_priors = self._compute_successor_priors(int(self._best_rule))
        filtered_count = _update_belief(
            self._belief,
            self._last_rule_labels,
            self._successor_priors,
            rule_labels,
            previous_labels,
            self._hazards,
            int(self._trial_count) - self._unrevealed_blocks[_FIRST_TRIAL_OFFSET],
            self._image_likelihoods,
            self._remaining_counts,
            self._noise_rate,
            int(self._best_rule),
            probabilities,
        )
        self._trial_count += filtered_count
        return filtered_count

    def _record_block(self, trials: ObservedTrials, index: int) -> bool:
        """Record the block of trial `index` if it is new. Return whether it is new and its start is cued."""
        block = int(trials.block[index])
        if self._unrevealed_blocks:
            last_block = self._unrevealed_blocks[-_RECORD_SIZE]
            if block == last_block:
                return False
            if block < last_block:
                self.reset_episode()
        is_first = not self._unrevealed_blocks
        if is_first:
            self._belief[0] = 1
        rule = int(trials.rule[index])
        if rule >= len(self._last_rule_labels):  # `env.reset` may name rules that are not in the options
            rule = UNKNOWN_RULE
        self._unrevealed_blocks.extend(
            _BlockRecord(block, rule, int(trials.node[index]), int(self._trial_count))
        )
        return is_first or self._observes_switches

    def _reveal_finished_blocks(self, is_cued: bool) -> None:
        """Record the finished blocks' rules in the prior, and condition the belief on the current block."""
        *finished, current = map(
            _BlockRecord._make, np.reshape(self._unrevealed_blocks, (-1, _RECORD_SIZE)).tolist()
        )
        for record in finished:
            self._prior.record_rule(self._get_location(record), record.rule)
        del self._unrevealed_blocks[:-_RECORD_SIZE]
        if finished or is_cued:
            labels = self._last_rule_labels
            if is_cued:
                likelihoods = self._image_likelihoods[labels.astype(int), np.arange(len(labels))]
            else:
                likelihoods = self._belief[min(len(finished), _DEPTH - 1)]
            self._belief[0] = (
                _mix_with_uniform(self._prior.predict_rule(self._get_location(current)), 0) * likelihoods
            )
            for label, counts in enumerate(self._remaining_counts):
                counts[:] = self._images_per_label - (labels == label)
        if finished:
            self.switch_count += 1
        self._belief[0] /= self._belief[0].sum()
        self._belief[1:] = 0
        self._best_rule[()] = self._belief[0].argmax()
        self._successor_priors = None

    def _get_location(self, record: _BlockRecord) -> int:
        return record.node if self._design.graph else record.block

    def _compute_successor_priors(self, rule: int) -> np.ndarray:
        """Return the next blocks' rule priors, (_DEPTH, rules), given the current `rule`. Row 0 is ones."""
        priors = np.ones_like(self._belief)
        if self._observes_switches:
            return priors
        block = self._unrevealed_blocks[0]
        confidence = 1.0
        replaced_rules = []
        # Each prior assumes that the block before it has its most probable rule.
        for depth in range(1, _DEPTH):
            replaced_rules.append(self._prior.replace_rule(block + depth - 1, rule))
            prediction = self._prior.predict_rule(block + depth)
            priors[depth] = _mix_with_uniform(prediction, 1 - confidence)
            rule, confidence = int(prediction.argmax()), prediction.max()
        for depth, replaced_rule in enumerate(replaced_rules):
            self._prior.replace_rule(block + depth, replaced_rule)
        return priors


def _mix_with_uniform(probabilities: np.ndarray, uniform_weight: float) -> np.ndarray:
    return (1 - uniform_weight) * probabilities + max(uniform_weight, _MIN_UNIFORM_WEIGHT) / len(
        probabilities
    )
