"""The answers of the ideal observer on the trials of a stored card-sorting run."""

import numpy as np

from agents.feedback import infer_labels
from agents.ideal.design import CHUNK_SIZE, TaskDesign
from agents.ideal.observer import ObservedTrials, Observer
from evaluation.measures.declaration import Columns
from evaluation.storage.metadata import RunMetadata
from wcst_env.common.hashing import hash_bytes, hash_json

_MAX_CACHE_SIZE = 4096
_answer_cache: dict[str, np.ndarray] = {}
"""Bit-packed answers, keyed by a hash of the task design and the trials, so agents share entries."""


def get_factors(log: Columns) -> np.ndarray:
    """Return the `factors_N` columns of `log` as an array of shape (trials, factors)."""
    return np.stack([log[name] for name in log if name.removeprefix("factors_").isdecimal()], axis=1)


def compute_ideal_answers(
    log: Columns, metadata: RunMetadata, statistics: bool = True, counting: bool = True
) -> np.ndarray:
    """Return the ideal observer's answer for each trial of `log`, using `statistics` and `counting`."""
    previous_labels = np.append(-1, infer_labels(log["action"], log["reward"])[:-1])
    nodes = log["node"] if metadata.facts["moves"] else np.zeros_like(previous_labels)
    trials = ObservedTrials(get_factors(log), previous_labels, log["block"], log["rule"], nodes)
    design_key = hash_json([metadata.options, metadata.facts, statistics, counting])
    key = design_key + hash_bytes(*(column.tobytes() for column in trials))
    if key not in _answer_cache:
        observer = Observer(TaskDesign.from_options(metadata.options, metadata.facts), statistics, counting)
        answers = []
        for start in range(0, len(previous_labels), CHUNK_SIZE):
            chunk = ObservedTrials(*(column[start : start + CHUNK_SIZE] for column in trials))
            answers.append(observer.predict_labels(chunk))
        if len(_answer_cache) == _MAX_CACHE_SIZE:
            _answer_cache.clear()
        _answer_cache[key] = np.packbits(np.concatenate(answers))
    return np.unpackbits(_answer_cache[key], count=len(previous_labels))
