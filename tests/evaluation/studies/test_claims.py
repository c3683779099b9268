"""A claim's verdict and criterion."""

import math

import pytest

from evaluation.studies.claims import UNBOUNDED, Claim, create_proportion_scale, mark_unpublished

UNPUBLISHED_VERDICTS = {
    "reproduced": "holds",
    "not reproduced": "does not hold",
    "inconclusive": "inconclusive",
}


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"at_least": 7.5}, "reproduced"),
        ({"at_least": 7.6}, "inconclusive"),
        ({"at_least": 12.4}, "inconclusive"),
        ({"at_least": 12.5}, "not reproduced"),
        ({"at_most": 12.5}, "reproduced"),
        ({"at_most": 12.4}, "inconclusive"),
        ({"at_most": 7.6}, "inconclusive"),
        ({"at_most": 7.5}, "not reproduced"),
        ({"at_least": 7.5, "at_most": 12.5}, "reproduced"),
        ({"at_least": 7.6, "at_most": 12.5}, "inconclusive"),
        ({"at_least": 7.5, "at_most": 12.4}, "inconclusive"),
        ({"at_least": 9, "at_most": 11}, "inconclusive"),
        ({"at_least": 12.5, "at_most": 20}, "not reproduced"),
        ({"at_least": 0, "at_most": 7.5}, "not reproduced"),
    ],
    ids=str,
)
def test_verdict_compares_confidence_interval_with_bounds(bounds, expected):
    # Student's t interval is 10 +- 4.303 / sqrt(3), which is [7.516, 12.484].
    claim = Claim("statement", "measure", [9, 10, 11], scale=UNBOUNDED, **bounds)
    assert claim.verdict == expected
    assert mark_unpublished([claim])[0].verdict == UNPUBLISHED_VERDICTS[expected]


@pytest.mark.parametrize(
    ("value", "expected"), [(119, "not reproduced"), (120, "reproduced"), (121, "not reproduced")]
)
def test_bounds_are_inclusive(value, expected):
    assert Claim("statement", "measure", [value] * 3, at_least=120, at_most=120).verdict == expected


@pytest.mark.parametrize("samples", [[5], [5, math.nan], [-5], [5, math.inf]], ids=str)
def test_verdict_is_inconclusive_without_an_interval(samples):
    assert Claim("statement", "measure", samples, at_least=1).verdict == "inconclusive"


@pytest.mark.parametrize(("item_count", "expected"), [(4, "inconclusive"), (1000, "reproduced")])
def test_perfect_proportion_needs_enough_items_for_a_verdict(item_count, expected):
    claim = Claim("statement", "measure", [1, 1, 1], at_least=0.9, scale=create_proportion_scale(item_count))
    assert claim.verdict == expected


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"at_least": 0}, "at least 0"),
        ({"at_most": 1.5e-3}, "at most 0.0015"),
        ({"at_least": 0.67, "at_most": 1.5}, "at least 0.67 and at most 1.5"),
    ],
)
def test_criterion_lists_finite_bounds(bounds, expected):
    assert Claim("statement", "measure", [], **bounds).criterion == expected
