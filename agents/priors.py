"""The labels of an agent's prior knowledge, which every table of results shows."""

from collections.abc import Collection

from wcst_env.common.validation import match_choice

UNDECLARED = "undeclared"
FROM_TASK = "task"
"""The label of an agent that pretrains on its `Task`. `AgentSpec.adapt_to_options` replaces it."""
DECLARABLE = ("none", "images", "other rules", "these rules", "other curves", "these curves", FROM_TASK)
"""The valid values of `prior_knowledge`. Within each task, they are in ascending order of knowledge."""


def get_declared_prior(agent_class: object) -> str:
    """Return the validated `prior_knowledge` attribute of `agent_class`, or `UNDECLARED`."""
    prior = getattr(agent_class, "prior_knowledge", UNDECLARED)
    return prior if prior == UNDECLARED else match_choice(prior, DECLARABLE, "prior_knowledge")


def classify_prior(pretraining_rules: Collection[str], test_rules: Collection[str]) -> str:
    """Return the label for pretraining on `pretraining_rules`: "these rules" if any is in `test_rules`."""
    if not pretraining_rules:
        return "images"
    return "other rules" if set(pretraining_rules).isdisjoint(test_rules) else "these rules"


def summarise_priors(priors: Collection[str]) -> str:
    """Return the label that the `priors` of several scenarios share, or "by scenario" if they differ."""
    return "by scenario" if len(set(priors)) > 1 else next(iter(priors), UNDECLARED)
