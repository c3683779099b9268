"""The values that the card-sorting curves plot."""

import numpy as np
import pytest

from evaluation.analysis import ranking
from evaluation.figures import style, wcst_curves
from tests.evaluation.scripted_runs import BLOCK_ENDS, ORDERS, simulate_card_sorting, store_and_load


@pytest.fixture
def axes():
    return style.create_panels()[1][0, 0]


def simulate_initial_errors(error_count, seed=0, **options):
    """Return the log and metadata of an agent that errs on the first `error_count` images of each block."""
    log, metadata = simulate_card_sorting(seed, options)
    log["action"] = log["label"] ^ (log.index % options["block_length"] < error_count)
    return log, metadata


def test_average_around_switches_stays_within_adjacent_blocks(tmp_path):
    (run,) = store_and_load(
        tmp_path, simulate_initial_errors(2, order="fixed", block_length=4, sequences=5)
    ).runs
    table = wcst_curves.average_around_switches(run, [3, 4])
    assert table["image"].tolist() == list(range(-3, 5))
    assert table["accuracy"].tolist() == [0, 0, 1, 1, 0, 0, 1, 1]


def test_by_sequence_plots_measure_chance_line_and_shuffled_sequence(tmp_path, axes):
    run = simulate_initial_errors(2, order="fixed", block_length=30, sequences=12, shuffled_sequences=(11,))
    wcst_curves.by_sequence(axes, store_and_load(tmp_path, run), "images_to_criterion")
    agent_line, chance_line = axes.lines
    assert agent_line.get_xydata().tolist() == [[sequence, 11] for sequence in range(1, 13)]
    assert 27 < chance_line.get_ydata()[0] < 30
    assert [(patch.get_x(), patch.get_width()) for patch in axes.patches] == [(10.5, 1)]


def test_images_to_criterion_intervals_start_at_ten(tmp_path, axes):
    runs = [
        simulate_initial_errors(error_count, seed, sequences=3, block_length=30)
        for seed, error_count in enumerate([0, 0, 9])
    ]
    results = store_and_load(tmp_path, *runs)
    assert ranking.table(results)["images_to_criterion_low"].item() == 10
    wcst_curves.by_sequence(axes, results, "images_to_criterion")
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == 10


def test_chance_line_matches_random_answers_if_rules_repeat(tmp_path, axes):
    log, metadata = simulate_card_sorting(0, ORDERS["markov"] | BLOCK_ENDS["jitter"] | {"sequences": 300})
    log["action"] = np.random.default_rng(0).integers(2, size=len(log))
    results = store_and_load(tmp_path, (log, metadata))
    wcst_curves.by_sequence(axes, results, "images_to_criterion")
    assert axes.lines[1].get_ydata()[0] == pytest.approx(results.trials()["criterion_image"].mean(), rel=0.08)
