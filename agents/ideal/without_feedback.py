"""An observer that ignores rewards, and infers the rule from the image statistics of balanced blocks."""

import numpy as np

from agents.ideal.design import CHUNK_SIZE, TaskDesign
from wcst_env.common.compiling import make_kernel_decorator


@make_kernel_decorator("agents.ideal")
def _update_belief(
    belief: np.ndarray, rule_labels: np.ndarray, image_likelihoods: np.ndarray, hazard: float
) -> np.ndarray:
    """Update `belief` with `rule_labels` (trials, rules), and return each trial's probability of label 1."""
    probabilities = np.zeros(len(rule_labels))
    for trial in range(len(rule_labels)):
        for rule in range(len(belief)):
            prior = (1 - hazard) * belief[rule] + hazard / len(belief)
            belief[rule] = prior * image_likelihoods[np.intp(rule_labels[trial, rule]), rule]
        belief /= belief.sum()
        for rule in range(len(belief)):
            probabilities[trial] += belief[rule] * rule_labels[trial, rule]
    return probabilities


def predict_without_feedback(design: TaskDesign, factors: np.ndarray) -> np.ndarray:
    """Return a label for each row of `factors` from the image statistics of `design` alone."""
    rule_count = len(design.base_rates)
    belief = np.full(rule_count, 1 / rule_count)
    image_likelihoods = design.compute_image_likelihoods()
    probabilities = [
        _update_belief(belief, design.evaluate_rules(chunk), image_likelihoods, design.mean_hazard)
        for chunk in np.split(factors, range(CHUNK_SIZE, len(factors), CHUNK_SIZE))
    ]
    return np.concatenate(probabilities) > 0.5
