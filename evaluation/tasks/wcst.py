"""The card-sorting task."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, ClassVar, override

from evaluation.tasks.base import Preset, TaskDefinition
from wcst_env import Options
from wcst_env.datasets.sources import open_image_source
from wcst_env.options import OPTION_REQUIREMENTS, check_explicit_options, describe_task, normalise_keyword

ENV_ID = "WCST3DShapes-v0"
PAPER_AGENTS = ("winn", "winn-reset", "winn-rnn-fw", "winn-rnn-fw-detect")
_PAPER_DESIGN = {"order": "fixed", "sequences": 12, "shuffled_sequences": (11,)}
_QUICK_DESIGN = {"order": "fixed", "sequences": 5, "shuffled_sequences": (4,), "block_length": 200}
_SUPERSEDED_OPTIONS = {"rules": "rule_seed", "rule_seed": "rules", "transitions": "order"}
"""Maps each option to the option that `merge_options` removes when the first is set and not empty."""


class CardSortingTask(TaskDefinition[Options]):
    """Answer whether an image follows a hidden rule, which changes from block to block."""

    name = "wcst"
    env_id = ENV_ID
    packages = ("wcst_env",)
    options_class: type[Options] = Options
    option_groups: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "rule": ("rules", "rule_seed", "rules_per_episode"),
        "order": ("order", "sequences", "shuffled_sequences", "grid", "ring", "communities", "transitions"),
        "block": ("block_length", "block_length_jitter", "block_end", "criterion"),
        "trial": ("images", "observation", "sampling", "false_feedback"),
    }
    presets: ClassVar = {
        "quick": Preset((*PAPER_AGENTS, "ppo"), seeds=2, env=_QUICK_DESIGN),
        "default": Preset(PAPER_AGENTS, seeds=3, env=_PAPER_DESIGN),
        "paper": Preset(
            (*PAPER_AGENTS, "ppo", "recurrent-ppo"),
            seeds=10,
            env=_PAPER_DESIGN,
            other_options={"own_weights": True, "recipe": "paper"},
        ),
    }
    short_episode_options: ClassVar = {"sequences": 2, "block_length": 20}
    has_rules = True
    has_binary_reward = True
    has_binary_action = True

    @override
    def describe(self, options: Options) -> dict[str, Any]:
        return describe_task(options)

    @override
    def fingerprint_inputs(self, options: Options) -> dict[str, Any]:
        return {"images": open_image_source(options.images).fingerprint}

    @override
    def estimate_step_count(self, options: Options) -> int:
        if options.block_end == "criterion":  # assume an agent that needs twice the minimum number of trials
            return options.blocks * min(2 * options.criterion, options.block_length)
        return options.blocks * options.block_length

    @override
    def select_preset_options(self, preset: Preset, explicit_names: Collection[str]) -> dict[str, Any]:
        options = dict(preset.env)
        # The shuffled sequence belongs to the preset's order and length, and not to a user's design.
        if {"order", "transitions", "sequences", "suite"} & set(explicit_names):
            del options["shuffled_sequences"]
        return options

    @override
    def merge_options(self, options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        check_explicit_options(overrides)
        superseded = {
            other_name
            for name, other_name in _SUPERSEDED_OPTIONS.items()
            if not _is_empty(overrides.get(name))
        }
        for name, (required_name, allowed_values) in OPTION_REQUIREMENTS.items():
            if (
                required_name in overrides
                and normalise_keyword(overrides[required_name]) not in allowed_values
            ):
                superseded.add(name)
        return {name: value for name, value in options.items() if name not in superseded} | dict(overrides)

    @override
    def get_device_arguments(self, device: str) -> dict[str, Any]:
        import torch

        return {"asarray": partial(torch.as_tensor, device=device)}

    @override
    def get_checkpoint_interval(self, options: Options) -> int | None:
        if not self.has_fixed_trials(options):
            return None
        return options.blocks_per_sequence * options.block_length

    @override
    def has_fixed_trials(self, options: Options) -> bool:
        return options.block_end != "criterion"


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, tuple | list) and not value)
