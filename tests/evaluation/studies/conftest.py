import math

import pytest


@pytest.fixture
def assert_claims():
    """Return a function that compares claims, in order, with rows of (mean, at_least, at_most).

    A bound of None means that the claim has no such bound.
    """

    def compare_claims(claims, expected_rows):
        for claim, expected in zip(claims, expected_rows, strict=True):
            bounds = [bound if math.isfinite(bound) else None for bound in (claim.at_least, claim.at_most)]
            assert (claim.estimate.mean, *bounds) == pytest.approx(expected), claim.statement

    return compare_claims
