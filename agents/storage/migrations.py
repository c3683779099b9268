"""Migrations that convert weights, saved agents and settings of older formats when they are read.

The string keys in this file are stored in users' files, so they never change.
"""

import json
import re
from typing import Any

import numpy as np

_Arrays = dict[str, np.ndarray]
_Contents = tuple[_Arrays, dict[str, Any]]

INCOMPLETE = "incomplete"
"""A flag in a saved agent's metadata: keys that are missing from its state keep their initial values."""
_FORMAT_1_METADATA: dict[str, dict[str, Any]] = {
    "backbone": {"strides": [4, 2, 2]},
    "attention": {"model": "WiNN", "modulation": "unit", "modulated_layers": [0, 1, 2]},
    "sequence memory": {"network": "rnn-fw"},
}
"""For each kind of file, the metadata that format 1 omitted because it had only one possible value."""
_FORMAT_2_DETECTOR_DEFAULTS = {"rho": 0.0325, "threshold": 18.2, "epsilon": 0.032, "pause": 0}


def migrate_detector_settings(agent: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the `settings` of a WiNN `agent` of format 1 or 2 in the current format.

    The defaults of those formats become explicit if the agent has a loss detector, and are removed otherwise.
    """
    defaults = _FORMAT_2_DETECTOR_DEFAULTS | {"readout_range": 0.3}
    overrides = {name: value for name, value in settings.items() if (name, value) not in defaults.items()}
    default_detector = "loss" if agent == "winn-rnn-fw-detect" else ""
    detector = settings.get("detector") or default_detector
    return _FORMAT_2_DETECTOR_DEFAULTS | overrides if str(detector).casefold() == "loss" else overrides


def migrate_contents(version: int, kind: str, arrays: _Arrays, metadata: dict[str, Any]) -> _Contents:
    """Convert the `arrays` and `metadata` of a `kind` file from format `version` to the current format."""
    for migrate_format in (_migrate_format_1, _migrate_format_2, _migrate_format_3)[version - 1 :]:
        arrays, metadata = migrate_format(kind, arrays, metadata)
    return arrays, metadata


def _migrate_format_1(kind: str, arrays: _Arrays, metadata: dict[str, Any]) -> _Contents:
    if kind == "saved agent":
        return _convert_batch_state(metadata["agent"], arrays), metadata
    return arrays, metadata | _FORMAT_1_METADATA.get(kind, {})


def _convert_batch_state(agent: str, arrays: _Arrays) -> _Arrays:
    """Convert the `arrays` of `agent` from format 1's layout, a batch of one run, to the per-run layout."""
    if agent == "ppo":
        return {f"run.{name}": array for name, array in arrays.items()}
    state = {}
    for name, array in arrays.items():
        name = re.sub(r"^(generator|belief|order|run)0", r"\1", name)
        name = name.replace("learner.gain", "learner.modulation").replace("learner.", "routine.")
        state[name] = array[0] if name in ("memory.hidden", "memory.fast_weights") else array
    if "detector.mean" in state:  # every variant stored a detector, even if it used none
        averages = np.concatenate([state.pop(f"detector.{key}") for key in ("mean", "deviation", "waiting")])
        if agent == "winn-rnn-fw-detect":
            state["detector.averages"] = averages
    return state


def _migrate_format_2(kind: str, arrays: _Arrays, metadata: dict[str, Any]) -> _Contents:
    if kind == "sequence memory":
        metadata = metadata | {"plain_scale": 0.0}
    if kind == "saved agent":  # in format 2, the kernels deferred no Adam steps
        arrays = arrays | {
            name.replace("modulation", "deferred"): np.zeros((1, 10, array.shape[1]), np.float32)
            for name, array in arrays.items()
            if name.endswith("routine.modulation")
        }
    return arrays, metadata


def _migrate_format_3(kind: str, arrays: _Arrays, metadata: dict[str, Any]) -> _Contents:
    if kind == "saved agent" and metadata["agent"] == "winn-recall":
        return _convert_recall_state(arrays), metadata | {INCOMPLETE: True}
    if kind == "saved agent" and metadata["agent"] == "ideal-observer":
        return _convert_observer_state(arrays), metadata | {INCOMPLETE: True}
    return arrays, metadata


def _convert_recall_state(arrays: _Arrays) -> _Arrays:
    """Convert format 3 `arrays` of `winn-recall`: keep what was learnt, and discard a search in progress."""
    trial = int(arrays["run.trial"])
    progress = {
        "trial": trial,
        "unlearnt": trial,
        "block_start": int(arrays["run.block_start"]),
        "doubting": False,
        "blocks": int(arrays["run.blocks"]) - 1,
        "block_length": float(arrays["run.block_length"]),
        "false_feedback": float(arrays["run.library.noise"].min()),
    }
    unchanged = {
        name: array for name, array in arrays.items() if name.startswith(("run.routine.", "run.library."))
    }
    return unchanged | {
        "run.hypotheses.history": arrays["run.order.history"],
        "run.hypotheses.scores": np.append(arrays["run.order.scores"], arrays["run.order.scores"][0]),
        "run.hypotheses.novelty": arrays["run.novelty"],
        "run.images": arrays["run.recent.image"],
        "run.labels": arrays["run.recent.label"],
        "run.useful": np.ones(48, bool),  # its library may omit a pretrained rule, so every concept is needed
        "run.progress": np.frombuffer(json.dumps(progress).encode(), np.uint8),
    }


def _convert_observer_state(arrays: _Arrays) -> _Arrays:
    """Convert format 3 `arrays` of `ideal-observer`, treating the rules that it had inferred as revealed."""
    *past_rules, current_rule = [rule for rule in arrays["order.history"].tolist() if rule >= 0] or [-1]
    return {
        "observer.belief": np.outer([1, 0, 0], arrays["belief.probabilities"]),
        "observer.known": np.array(past_rules, np.int64),
        "observer.untold": np.array([len(past_rules), current_rule, 0, 0]),
        "told.block": np.array([len(past_rules)]),
        "factors": arrays["factors"],
    }
