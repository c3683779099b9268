"""The card-sorting measures, in the order of the summary's columns.

Each is a function of one sequence, with the columns of `wcst_trials.add_trial_columns`. Its name
is its column, and its docstring is its definition in the report. Every function that is declared with
`@measure` here is included in the summary and, unless `table` is None, in the report.
"""

import math

import numpy as np

from evaluation.measures.declaration import Trials, measure
from evaluation.storage.metadata import RunMetadata

CRITERION_WINDOW = 10
CRITERION_CORRECT_COUNT = 9
"""The learning criterion is at least this many correct answers in `CRITERION_WINDOW` consecutive images."""
DETECTION_WINDOW = 20
"""A detection is a true positive if it is the first within this many images after a switch."""
ESTABLISHED_STREAK = 10
"""The number of consecutive correct answers after which an error counts in `set_failures`."""
FIRST_SCORED_SEQUENCE = 3
"""Sequences 1 and 2 are not scored: an agent needs them to observe that the rule order repeats."""
_FRACTION = (0.0, 1.0)
_NON_NEGATIVE = (0.0, math.inf)
_CLINICAL_TABLE = "Clinical measures"
_DETECTION_TABLE = "Switch detection"


@measure(better="higher", bounds=_FRACTION, digits=".1%", table=None, counted_over="images")
def accuracy(trials: Trials) -> float:
    """The fraction of correct answers."""
    return trials["correct"].mean()


@measure(better="lower", bounds=_NON_NEGATIVE, digits=",.2f", counted_over="blocks")
def errors_per_block(trials: Trials) -> float:
    """Answers that differ from the true label, whatever the feedback."""
    return (~trials["correct"]).sum() / blocks(trials)


@measure(better="lower", bounds=(CRITERION_WINDOW, math.inf), digits=",.1f", counted_over="blocks")
def images_to_criterion(trials: Trials) -> float:
    """Images under a new rule until 9 of the last 10 answers are correct, or else all of its images. The
    minimum is 10, and shorter rules are excluded."""
    counts = trials["criterion_image"][~np.isnan(trials["criterion_image"])]
    return float(counts.mean()) if len(counts) else math.nan


@measure(better="lower", bounds=_NON_NEGATIVE, digits=",.0f")
def context_updates(trials: Trials) -> float:
    """Gradient steps on the context per sequence."""
    return float(np.nansum(trials["context_updates"]))


@measure(better="higher", bounds=_FRACTION, digits=".1%", counted_over="images")
def balanced_accuracy(trials: Trials) -> float:
    """The mean of the accuracies on positive and on negative images."""
    correct_by_label = [trials["correct"][trials["label"] == label] for label in (0, 1)]
    if not all(map(len, correct_by_label)):
        return math.nan
    return sum(correct.mean() for correct in correct_by_label) / 2


@measure(better="higher", bounds=_FRACTION, digits=".1%", table=None, counted_over="images")
def late_accuracy(trials: Trials) -> float:
    """The fraction of correct answers among all trials in the second half of their block."""
    block_lengths = np.unique(trials["block"], return_counts=True)[1]
    return float(trials["correct"][trials["trial"] > block_lengths.repeat(block_lengths) // 2].mean())


@measure(better="lower", bounds=_NON_NEGATIVE, digits=",.2f", table=_CLINICAL_TABLE, counted_over="blocks")
def perseverative_errors(trials: Trials) -> float:
    """Errors per block that would be correct under the previous rule."""
    return trials["perseverative"].sum() / blocks(trials)


@measure(
    "Failures to maintain set", "lower", _NON_NEGATIVE, ",.2f", table=_CLINICAL_TABLE, counted_over="blocks"
)
def set_failures(trials: Trials) -> float:
    """Errors per block after at least 10 consecutive correct answers under the same rule."""
    return trials["set_failure"].sum() / blocks(trials)


@measure(bounds=_NON_NEGATIVE, table=None)
def switches(trials: Trials) -> int:
    """The number of rule changes."""
    return int(trials["switched"].sum())


@measure(bounds=_NON_NEGATIVE, table=None)
def detections(trials: Trials) -> float:
    """The number of trials on which the agent reported a switch."""
    return float((trials["detected"] > 0).sum())


@measure(bounds=_NON_NEGATIVE, table=None)
def switches_detected(trials: Trials) -> float:
    """The number of switches that the agent reported within 20 images."""
    return float(trials["switch_detected"].sum())


@measure(
    "Precision", "higher", _FRACTION, ".3f", table=_DETECTION_TABLE, counted_over="detections", weighted=True
)
def detection_precision(trials: Trials) -> float:
    """The fraction of detections that were the first within 20 images of a switch."""
    return trials["true_detection"].sum() / (detections(trials) or math.nan)


@measure("Recall", "higher", _FRACTION, ".3f", table=_DETECTION_TABLE, counted_over="switches", weighted=True)
def detection_recall(trials: Trials) -> float:
    """The fraction of switches that were detected within 20 images."""
    return switches_detected(trials) / (switches(trials) or math.nan)


@measure(bounds=_NON_NEGATIVE, table=None)
def blocks(trials: Trials) -> int:
    """The number of blocks."""
    return int(trials["block"][-1] - trials["block"][0] + 1)


@measure(bounds=_NON_NEGATIVE, table=None)
def images(trials: Trials) -> int:
    """The number of trials."""
    return len(trials["correct"])


@measure(bounds=_NON_NEGATIVE, table=None)
def new_edges(trials: Trials) -> int:
    """The number of blocks at a previously visited node that was reached by an unused edge."""
    return int((trials["new_edge"] & (trials["trial"] == 1)).sum())


@measure(
    "Errors after a new edge",
    "lower",
    _NON_NEGATIVE,
    ",.2f",
    table="Walks",
    counted_over="new_edges",
    weighted=True,
)
def new_edge_errors(trials: Trials) -> float:
    """Errors per block at a previously visited node, reached by an edge never used in either direction."""
    return (trials["new_edge"] & ~trials["correct"]).sum() / (new_edges(trials) or math.nan)


@measure(table=None)
def avoidable_errors(trials: Trials) -> int:
    """The errors of the best constant answer minus those of the ideal observer. Suite only."""
    return int(trials["ideal_correct"].sum() - trials["constant_correct"].sum())


@measure(table=None)
def avoided_errors(trials: Trials) -> int:
    """The errors of the best constant answer minus those of the agent. Suite only."""
    return int(trials["correct"].sum() - trials["constant_correct"].sum())


@measure("Score", "higher", _FRACTION, ".3f", counted_over="avoidable_errors", total="avoided_errors")
def suite_score(trials: Trials) -> float:
    """0 for the best constant answer, and 1 for the ideal observer on the same trials."""
    avoidable = avoidable_errors(trials)
    return float(np.clip(avoided_errors(trials) / avoidable, 0, 1)) if avoidable > 0 else math.nan


def get_scored_sequences(metadata: RunMetadata) -> list[int]:
    """Return the sequences to score by default, counted from 1.

    A suite scores all of them. Otherwise they run from `FIRST_SCORED_SEQUENCE` to the one before the first
    of `shuffled_sequences`. Each restriction is dropped if it would leave no sequence.
    """
    options = metadata.options
    sequences = list(range(1, options["sequences"] + 1))
    if metadata.suite:
        return sequences
    probes = options["shuffled_sequences"] if options["order"] != "shuffled" else []
    before_probes = [sequence for sequence in sequences if sequence < min(probes, default=math.inf)]
    without_probes = [sequence for sequence in sequences if sequence not in probes]
    candidates = before_probes or without_probes or sequences
    return [sequence for sequence in candidates if sequence >= FIRST_SCORED_SEQUENCE] or candidates


def count_images_to_criterion(correct: np.ndarray) -> int:
    """Return the number of trials until `correct` first meets the criterion, or else `len(correct)`."""
    cumulative = np.concatenate([[0], np.cumsum(correct)])
    window_starts = np.flatnonzero(
        cumulative[CRITERION_WINDOW:] - cumulative[:-CRITERION_WINDOW] >= CRITERION_CORRECT_COUNT
    )
    return int(window_starts[0]) + CRITERION_WINDOW if len(window_starts) else len(correct)


def get_chance_accuracy(metadata: RunMetadata) -> float:
    """Return the accuracy of uniformly random actions in the yes/no or choice task of `metadata`."""
    return 1 / metadata.options.get("card_count", 2)


def compute_chance_images_to_criterion(rule_lengths: np.ndarray, accuracy: float) -> float:
    """Return the expected `images_to_criterion` of random answers of `accuracy`, for `rule_lengths` trials.

    It is the sum over trials of the probability that the criterion has not been met before, from a Markov
    chain whose state has a bit for each of the last `CRITERION_WINDOW` answers.
    """
    correct_counts = np.bitwise_count(np.arange(2**CRITERION_WINDOW))
    is_below_criterion = correct_counts < CRITERION_CORRECT_COUNT
    probabilities = accuracy**correct_counts * (1 - accuracy) ** (CRITERION_WINDOW - correct_counts)
    survival = [1.0] * CRITERION_WINDOW
    while len(survival) < rule_lengths.max() and survival[-1] > 1e-9:
        probabilities *= is_below_criterion
        survival.append(probabilities.sum())
        without_oldest = probabilities.reshape(2, -1).sum(axis=0)
        probabilities = np.outer(without_oldest, [1 - accuracy, accuracy]).ravel()
    return float(np.cumsum(survival).take(rule_lengths - 1, mode="clip").mean())


def find_new_edges(nodes: np.ndarray) -> np.ndarray:
    """Return a mask of the steps of the walk `nodes` that move to a visited node by an unused edge."""
    edges = np.sort(np.stack([nodes, np.roll(nodes, 1)], axis=1))
    edges[0] = -1
    return _mark_first_occurrences(edges) & ~_mark_first_occurrences(nodes) & (edges[:, 0] != edges[:, 1])


def _mark_first_occurrences(values: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(values)), np.unique(values, return_index=True, axis=0)[1])
