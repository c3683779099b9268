"""Migrations of stored run metadata from earlier formats to the current one."""

from typing import Any

from agents import priors
from agents.registry import BUILTINS
from wcst_env.datasets.protocols import normalise_rule_names
from wcst_env.datasets.shapes_set import ShapesStimulusSet
from wcst_env.datasets.sources import describe_rules

FORMAT_VERSION = 3


def migrate_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Return `stored` with the keys of `FORMAT_VERSION`. `stored["format"]` keeps the file's own version."""
    for migrate in (_migrate_format_1, _migrate_format_2)[stored["format"] - 1 :]:
        stored = migrate(stored)
    return stored


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of format 2. Format 1 kept `pretraining` among the settings, and had no sweeps."""
    pretraining_options = {name: value for name, value in stored["settings"].items() if name == "pretraining"}
    return stored | {"told": pretraining_options, "files": {}, "edition": "", "sweep": {}, "notes": {}}


def _migrate_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of format 3.

    Format 2 had no wrappers, graphs, user images or declared priors, and all blocks ended by length.
    """
    stored = stored | {"wrapper": "", "given_move": False, "facts": {}, "suite": ""}
    prior = BUILTINS[stored["kind"]].prior if stored["kind"] in BUILTINS else priors.UNDECLARED
    if stored["task"] == "trajectory":
        return stored | {"prior": "these curves" if prior == priors.FROM_TASK else prior}
    options = stored["options"] | {"block_end": "length"}
    if prior == priors.FROM_TASK:
        prior = _classify_rule_prior(stored["settings"] | stored["told"], options["rules"])
    facts: dict[str, Any] = describe_rules(ShapesStimulusSet(), options["rules"]) | {"moves": []}
    return stored | {"options": options, "facts": facts, "prior": prior}


def _classify_rule_prior(settings: dict[str, Any], task_rules: list[str]) -> str:
    """Return the prior knowledge of `task_rules` that the pretraining in `settings` gave."""
    if settings.get("pretraining") == "untrained":
        return priors.classify_prior((), task_rules)
    rule_names = settings.get("pretraining_rules") or task_rules
    return priors.classify_prior(normalise_rule_names(ShapesStimulusSet(), rule_names), task_rules)
