"""The built-in measures, against plain-loop oracles and examples computed by hand."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.measures import wcst
from evaluation.measures.tasks import TASK_SCORING
from evaluation.report.tasks import TASK_REPORTING
from evaluation.tasks import TASKS
from tests.evaluation.measure_oracle import compute_expected_summary
from tests.evaluation.scripted_runs import (
    BLOCK_ENDS,
    ORDERS,
    create_metadata,
    simulate_card_sorting,
    simulate_trajectory,
    store_and_load,
)

CARD_SORTING = TASK_SCORING["wcst"]
WEIGHT_COLUMNS = {
    "detection_precision": "detections",
    "detection_recall": "switches",
    "new_edge_errors": "new_edges",
}
FAMILY_OPTIONS = {"sizes": (0.7, 1.3), "speeds": (0.8, 1.2), "widths": (0.6, 1), "roundness": (0, 0.6)}


def test_every_task_has_scoring_and_reporting():
    assert set(TASKS) == set(TASK_SCORING) == set(TASK_REPORTING)


def test_oracle_covers_every_card_sorting_measure():
    """Fail for a new measure until it is added to measure_oracle.py."""
    log, metadata = simulate_card_sorting(0, ORDERS["torus"] | BLOCK_ENDS["short"] | {"sequences": 1})
    (expected,) = compute_expected_summary(log, metadata.to_json())
    suite_measures = {"avoidable_errors", "avoided_errors", "suite_score"}  # tested in test_suite.py
    assert {measure.name for measure in CARD_SORTING.measures} == set(expected) | suite_measures


@given(st.lists(st.sampled_from([True, True, True, False]), min_size=1, max_size=60))
def test_count_images_to_criterion_matches_window_search(correct):
    ends = [end for end in range(10, len(correct) + 1) if sum(correct[end - 10 : end]) >= 9]
    assert wcst.count_images_to_criterion(np.array(correct)) == (ends[0] if ends else len(correct))


@pytest.mark.parametrize("block_end", BLOCK_ENDS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_card_sorting_measures_match_oracle(tmp_path, seed, order, block_end):
    log, metadata = simulate_card_sorting(seed, ORDERS[order] | BLOCK_ENDS[block_end] | {"sequences": 6})
    results = store_and_load(tmp_path, (log, metadata))
    expected = pd.DataFrame(compute_expected_summary(log, metadata.to_json()))
    pd.testing.assert_frame_equal(results.summary[expected.columns], expected, check_dtype=False)
    computed = {
        measure.name for measure in CARD_SORTING.measures if results.summary[measure.name].notna().any()
    }
    assert computed <= set(expected)

    scored = expected[2:]
    expected_scores = scored.mean()
    for name, weight_column in WEIGHT_COLUMNS.items():
        if name in scored:
            weights = scored[weight_column]
            expected_scores[name] = (scored[name] * weights).sum() / (weights.sum() or np.nan)
    scores = results.scores.iloc[0].filter(expected.columns)
    np.testing.assert_allclose(scores, expected_scores[scores.index])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"turns": [40, 70], "test_each": True, "fade": 7},
        {"period": 47.3, "noise": 0.05},
        FAMILY_OPTIONS | {"outside": 0.3},
        {"lissajous": (1, 2)},
    ],
)
def test_trajectory_measures_match_oracle(tmp_path, options):
    options = {"washout": 3, "nudging": 600, "fade": 0, "closed": 25, "period": 60} | options
    for seed, noise in enumerate([0.001, 0.1]):
        log, metadata = simulate_trajectory(seed, options, noise)
        squared_errors = [
            (row.action_0 - row.next_0) ** 2 + (row.action_1 - row.next_1) ** 2
            for row in log.itertuples()
            if row.next_share == 0
        ]
        assert len(squared_errors) == 25 * (3 if "turns" in options else 1)
        period = options["period"] / (log["speed"][0] if "speed" in log else 1)
        variance = log[["target_0", "target_1"]][: round(6 * period)].var(ddof=0).sum()
        (row,) = store_and_load(tmp_path, (log, metadata)).summary.itertuples()
        assert row.closed_loop_mse == pytest.approx(np.mean(squared_errors))
        assert row.closed_loop_nmse == pytest.approx(np.mean(squared_errors) / variance, rel=0.01)
        assert row.passed == (row.closed_loop_nmse < 0.01)


def create_cube_log(trial_count, **columns):
    """Return a log of one sequence of cubes on a blue floor, for the rules "cube" (0) and "red floor" (1)."""
    log = pd.DataFrame({f"factors_{index}": np.zeros(trial_count, int) for index in range(6)})
    log = log.assign(factors_0=6, sequence=0, context_updates=0, **columns)
    return log.assign(label=1 - log["rule"], action=1 - log["rule"])


def compute_measures(log):
    """Return the value of each measure whose columns a log from `create_cube_log` has."""
    metadata = create_metadata(env={"rules": ["cube", "red floor"]})
    trials = CARD_SORTING.add_trial_columns({name: log[name].to_numpy() for name in log}, metadata)
    values = {}
    for measure in CARD_SORTING.measures:
        with suppress(KeyError):
            values[measure.name] = measure(trials)
    return values


def test_measures_of_two_blocks_match_manual_calculation():
    blocks = np.repeat([0, 1], 30)
    log = create_cube_log(60, block=blocks, rule=blocks, detected=0.0)
    log.loc[[31, 45], "factors_4"] = 2  # spheres, for which an error is not perseverative
    log.loc[[30, 31, 32, 45], ["action", "context_updates"]] = 1, 3
    log.loc[[5, 30, 32, 55], "detected"] = 1
    expected = {
        "errors_per_block": 4 / 2,
        "perseverative_errors": 2 / 2,
        "set_failures": 1 / 2,
        "images_to_criterion": (10 + 12) / 2,
        "late_accuracy": (1 + 14 / 15) / 2,
        "balanced_accuracy": (1 + 26 / 30) / 2,
        "context_updates": 12,
        "detection_precision": 1 / 4,
        "detection_recall": 1,
    }
    values = compute_measures(log)
    assert {name: values[name] for name in expected} == pytest.approx(expected)


def test_consecutive_blocks_with_same_rule_have_no_switch():
    log = create_cube_log(120, block=np.arange(120) // 20, rule=np.repeat([0, 0, 0, 1, 1, 0], 20))
    log.loc[60:84, "action"] = 1  # perseveration for 25 trials, across a block boundary
    log["detected"] = log.index.isin([61, 101])
    values = compute_measures(log)
    assert (values["switches"], values["detection_recall"], values["perseverative_errors"]) == (2, 1, 25 / 6)
    assert values["images_to_criterion"] == (10 + 34 + 10) / 3


@pytest.mark.parametrize(
    ("sequence_count", "shuffled_sequences", "order", "expected"),
    [
        (12, [11], "fixed", range(3, 11)),
        (120, [], "fixed", range(3, 121)),
        (5, [4], "fixed", [3]),
        (12, [11], "shuffled", range(3, 13)),
        (2, [], "fixed", [1, 2]),
        (5, [3], "fixed", [1, 2]),
        (5, [1, 4], "fixed", [3, 5]),
    ],
)
def test_scored_sequences_exclude_first_two_and_shuffled(sequence_count, shuffled_sequences, order, expected):
    options = {"sequences": sequence_count, "shuffled_sequences": shuffled_sequences, "order": order}
    assert wcst.get_scored_sequences(replace(create_metadata(), options=options)) == list(expected)
