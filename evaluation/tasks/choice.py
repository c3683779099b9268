"""The choice task."""

from typing import ClassVar

from evaluation.tasks.base import Preset
from evaluation.tasks.wcst import PAPER_AGENTS, CardSortingTask
from wcst_env import ChoiceOptions

_AGENTS = (*PAPER_AGENTS, "hmm", "winn-recall")
_DESIGN = {"order": "fixed", "sequences": 12, "shuffled_sequences": (11,), "block_length": 50}
_QUICK_DESIGN = {"order": "fixed", "sequences": 5, "shuffled_sequences": (4,), "block_length": 25}


class ChoiceTask(CardSortingTask):
    """Choose the one of several cards that follows a hidden rule, which changes from block to block."""

    name = "choice"
    env_id = "WCST3DShapesChoice-v0"
    options_class = ChoiceOptions
    option_groups: ClassVar = {
        **CardSortingTask.option_groups,
        "trial": ("card_count", "images", "observation", "false_feedback"),
    }
    presets: ClassVar = {
        "quick": Preset(("winn", "winn-rnn-fw-detect", "hmm", "random"), seeds=2, env=_QUICK_DESIGN),
        "default": Preset(_AGENTS, seeds=3, env=_DESIGN),
        "paper": Preset(
            (*_AGENTS, "ppo", "recurrent-ppo"),
            seeds=10,
            env=_DESIGN,
            other_options={"own_weights": True, "recipe": "paper"},
        ),
    }
    has_binary_action = False
