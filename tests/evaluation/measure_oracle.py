"""The card-sorting measures as plain loops over a run's log, written from docs/analysis.md."""

import math
from statistics import fmean


def compute_mean(values):
    return fmean(values) if values else math.nan


def compute_expected_summary(log, metadata):
    """Return a dict of measures for each sequence, given `StoredRun.log()` and `StoredRun.about`."""
    trials = log.to_dict("records")
    blocks, rule_spans = {}, []
    for index, trial in enumerate(trials):
        trial["correct"] = trial["action"] == trial["label"]
        trial["switch"] = index > 0 and trial["rule"] != trials[index - 1]["rule"]
        if index == 0 or trial["switch"]:
            rule_spans.append([])
        rule_spans[-1].append(trial)
        blocks.setdefault(trial["block"], []).append(trial)
    for index, span in enumerate(rule_spans):
        previous_tests = metadata["facts"]["tests"][rule_spans[index - 1][0]["rule"]] if index else None
        annotate_rule_span(span, previous_tests, metadata["options"])
    annotate_blocks(blocks.values())
    sequences = {}
    for trial in trials:
        sequences.setdefault(trial["sequence"], []).append(trial)
    return [compute_measures(sequence) for sequence in sequences.values()]


def annotate_rule_span(span, previous_tests, options):
    """Add the criterion, error and detection flags to `span`, the trials from one switch to the next."""
    if len(span) >= 10 and not (options["block_end"] == "criterion" and options["criterion"] < 10):
        span[0]["images_to_criterion"] = len(span)
        for end in range(10, len(span) + 1):
            if sum(trial["correct"] for trial in span[end - 10 : end]) >= 9:
                span[0]["images_to_criterion"] = end
                break
    streak = 0
    for trial in span:
        trial["set_failure"] = not trial["correct"] and streak >= 10
        streak = streak + 1 if trial["correct"] else 0
        if previous_tests and not trial["correct"]:
            tests, needed = previous_tests
            is_choice = "card_count" in options
            offset = 6 * trial["action"] if is_choice else 0  # a scene of 3D Shapes has six factors
            follows = sum(trial[f"factors_{offset + factor}"] == value for factor, value in tests) >= needed
            trial["perseverative"] = follows if is_choice else follows == trial["action"]
    for trial in span[:20] if span[0]["switch"] else ():
        if trial.get("detected", 0) > 0:
            trial["true_detection"] = span[0]["switch_detected"] = True
            break


def annotate_blocks(blocks):
    """Add the flags for late trials and new edges to the trials of `blocks`."""
    known_nodes, taken_edges, previous_node = set(), set(), None
    for block in blocks:
        node = block[0].get("node")
        edge = frozenset((previous_node, node))
        is_new_edge = node in known_nodes and node != previous_node and edge not in taken_edges
        block[0]["new_edge_block"] = is_new_edge
        for index, trial in enumerate(block):
            trial["late"] = index >= len(block) // 2
            trial["new_edge_error"] = is_new_edge and not trial["correct"]
        known_nodes.add(node)
        taken_edges.add(edge)
        previous_node = node


def compute_measures(trials):
    """Return the measures of the annotated `trials` of one sequence."""

    def sum_column(key):
        return sum(trial.get(key, 0) for trial in trials)

    def compute_accuracy(key, value):
        return compute_mean([trial["correct"] for trial in trials if trial[key] == value])

    block_count = len({trial["block"] for trial in trials})
    criterion_images = [trial["images_to_criterion"] for trial in trials if "images_to_criterion" in trial]
    measures = {
        "accuracy": sum_column("correct") / len(trials),
        "errors_per_block": (len(trials) - sum_column("correct")) / block_count,
        "balanced_accuracy": (compute_accuracy("label", 0) + compute_accuracy("label", 1)) / 2,
        "late_accuracy": compute_accuracy("late", True),
        "images_to_criterion": compute_mean(criterion_images),
        "perseverative_errors": sum_column("perseverative") / block_count,
        "set_failures": sum_column("set_failure") / block_count,
        "switches": sum_column("switch"),
        "blocks": block_count,
        "images": len(trials),
    }
    if "context_updates" in trials[0]:
        measures["context_updates"] = sum_column("context_updates")
    if "detected" in trials[0]:
        measures["detections"] = sum_column("detected")
        measures["switches_detected"] = sum_column("switch_detected")
        measures["detection_precision"] = sum_column("true_detection") / (sum_column("detected") or math.nan)
        measures["detection_recall"] = sum_column("switch_detected") / (sum_column("switch") or math.nan)
    if "node" in trials[0]:
        measures["new_edges"] = sum_column("new_edge_block")
        measures["new_edge_errors"] = sum_column("new_edge_error") / (
            sum_column("new_edge_block") or math.nan
        )
    return measures
