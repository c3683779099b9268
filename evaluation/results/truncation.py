"""Detection of truncated runs, which ended before their task did and are never scored."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import trajectory_env
from evaluation.measures.declaration import Columns
from evaluation.storage import logs
from evaluation.storage.metadata import RunMetadata
from wcst_env.env import CardSortingEnv
from wcst_env.options import ORDERS, make_builtin_graph


def is_truncated(path: Path, metadata: RunMetadata) -> bool:
    """Return whether a wrapper or a participant ended the run whose log is at `path`."""
    if not metadata.wrapper or metadata.has_failed:
        return metadata.participant is not None and metadata.participant.stopped_early
    table = logs.read_log(
        path, [logs.WRAPPER_TRUNCATED_COLUMN, "sequence", "block", "rule", "label", "action"]
    )
    log = {name: table[name].to_numpy() for name in table.column_names}
    if logs.WRAPPER_TRUNCATED_COLUMN in log:
        return bool(log[logs.WRAPPER_TRUNCATED_COLUMN][-1])
    # Logs up to 0.6.0, which had two tasks, lack that column. Their length is compared with the design.
    if metadata.task == "trajectory":
        return len(table) < trajectory_env.Options(**metadata.options).steps
    return bool(_is_missing_blocks(log, metadata) or _is_last_block_incomplete(log, metadata))


def _is_missing_blocks(log: Columns, metadata: RunMetadata) -> bool:
    sequence_count = metadata.options["sequences"]
    block_count = log["block"][-1] + 1
    if log["sequence"][-1] + 1 < sequence_count:
        return True
    if sequence_count > 1:
        blocks_per_sequence = log["block"][log["sequence"] == 1][0]
        return block_count < sequence_count * blocks_per_sequence
    return block_count < _get_min_sequence_length(metadata)


def _get_min_sequence_length(metadata: RunMetadata) -> int:
    """Return the blocks per sequence, or 1 for a user's order class, whose `length` is not stored."""
    options: Any = SimpleNamespace(**metadata.options)
    if isinstance(options.order, list):
        return len(options.order)
    if options.order not in ORDERS:
        return len(metadata.facts.get("edges", [None]))
    rule_count = options.rules_per_episode or len(options.rules)
    return len(make_builtin_graph(options, rule_count) or range(rule_count))


def _is_last_block_incomplete(log: Columns, metadata: RunMetadata) -> bool:
    options = metadata.options
    correct = (log["label"] == log["action"])[log["block"] == log["block"][-1]]
    if options["block_end"] == "criterion":
        streak = correct[-options["criterion"] :]
        return len(correct) < options["block_length"] and streak.sum() < options["criterion"]
    if options["block_end"] == "length" and not options["block_length_jitter"]:
        return len(correct) < options["block_length"]
    if metadata.facts["own_images"]:  # the sampled length depends on the images, which are not stored
        return False
    # The seed samples the same block lengths under any order that has the same rules. One block is appended
    # so that the step after the end of the log exists.
    block_rules = log["rule"][np.diff(log["block"], prepend=-1) != 0].tolist()
    names = ("rules", "block_end", "block_length", "block_length_jitter", "sampling")
    design = {name: options[name] for name in names}
    env = CardSortingEnv(**design, order=[*block_rules, 0], sequences=1, observation="factors")
    _, info = env.reset(seed=metadata.seed, options={"step": len(log["block"])})
    return info["block"] < len(block_rules)
