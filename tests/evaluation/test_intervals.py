"""The coverage of confidence intervals and the false positive rate of differences, in simulation.

`real_scores.csv` holds per-seed scores of this project's agents, which docs/analysis.md describes.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evaluation.analysis.ranking import Ranking, Standing, count_pairs
from evaluation.measures import Scale, estimate, wcst
from evaluation.studies.claims import Claim


@pytest.mark.parametrize("seed_count", [2, 3, 5, 10])
def test_interval_covers_mean_of_normal_samples(seed_count):
    estimates = map(estimate, np.random.default_rng(0).normal(size=(2000, seed_count)))
    assert 0.935 <= np.mean([low <= 0 <= high for _, low, high in estimates]) <= 0.975


def test_interval_equals_student_t_without_skew_or_bounds():
    samples = [1, 2, 4, 6, 7]
    assert estimate(samples)[1:] == pytest.approx(stats.ttest_1samp(samples, 0).confidence_interval())


@pytest.mark.parametrize("seed_count", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (5, 10))])
def test_interval_covers_mean_of_resampled_real_scores(seed_count):
    rng = np.random.default_rng(0)
    real_scores = pd.read_csv(Path(__file__).with_name("real_scores.csv"))
    coverages = []
    for (_, _, low, high, step), rows in real_scores.groupby(["agent", "measure", "low", "high", "step"]):
        values = np.array(rows["values"].item().split(), float)
        resamples = rng.choice(values, (1000, seed_count))
        estimates = np.array([estimate(samples, Scale(low, high, step)) for samples in resamples])
        assert low <= estimates.min() <= estimates.max() <= high
        coverages.append(np.mean((estimates[:, 1] <= values.mean()) & (values.mean() <= estimates[:, 2])))
    assert np.mean(coverages) >= 0.95
    assert np.quantile(coverages, 0.1) >= 0.92


@pytest.mark.parametrize("seed_count", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 10))])
@pytest.mark.parametrize("error_rate", [0.2, pytest.param(400, marks=pytest.mark.slow)])
def test_differences_between_identical_agents_are_rarely_significant(seed_count, error_rate):
    rng = np.random.default_rng(0)
    scales = {"errors_per_block": Scale(0, np.inf, 1 / 12)}
    has_false_positive = []
    for _ in range(200):
        errors = rng.poisson(12 * error_rate, (6, seed_count)) / 12
        tables = [pd.DataFrame({"errors_per_block": values}) for values in errors]
        standings = [
            Standing(agent="", prior="", scores=table, scales=scales, estimates={}) for table in tables
        ]
        ranking = Ranking("", [wcst.errors_per_block], standings, [])
        differences = [
            ranking.compute_difference(*pair, count_pairs([ranking])) for pair in combinations(standings, 2)
        ]
        has_false_positive.append(any(low > 0 or high < 0 for _, low, high in differences))
    assert np.mean(has_false_positive) <= 0.08


@pytest.mark.parametrize(
    ("samples", "expected"),
    [([2, 3, 4, 3], "reproduced"), ([0.1, 0.3, 0.2, 0.1], "not reproduced"), ([0, 2, 0, 2], "inconclusive")],
)
def test_claim_verdict_follows_interval(samples, expected):
    assert Claim("", "", samples, at_least=1).verdict == expected
    assert "reproduced" not in Claim("", "", samples, at_least=1, published=False).verdict
