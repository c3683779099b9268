"""RDMs and hypothesis fits of stored runs, on logs with a known structure."""

import numpy as np
import pytest

from evaluation.analysis import contexts
from tests.evaluation.scripted_runs import simulate_card_sorting, store_and_load

RULES = ["cube", "red wall", "blue floor", "green object"]


def encode_rule(rule, time):
    return np.eye(6)[rule]


def encode_time(rule, time):
    return np.cos(np.linspace(0, 2 * np.pi, 8, endpoint=False) + 2 * time)


def compute_representations(directory, encode_context=encode_rule, seed_count=3, **options):
    """Return the representations of runs that end each block with `encode_context(rule, time)`."""
    runs = []
    for seed in range(seed_count):
        design = {"rules": RULES, "block_length": 2, "sequences": 12, "shuffled_sequences": ()} | options
        log, metadata = simulate_card_sorting(seed, design)
        log["context"] = [
            encode_context(row.rule, row.block / 48) if row.Index % 2 else None for row in log.itertuples()
        ]
        runs.append((log, metadata))
    return contexts.representations(store_and_load(directory, *runs))


@pytest.mark.parametrize(
    "options",
    [
        {"order": "fixed"},
        {"order": "shuffled"},
        {"order": "fixed", "shuffled_sequences": (1, 4)},
        {"order": (0, 1, 0, 2), "shuffled_sequences": (1,)},
    ],
)
def test_rule_structure_is_recovered_under_any_order(tmp_path, options):
    representations = compute_representations(tmp_path, **options)
    rules = np.tile([0, 1, 0, 2] if isinstance(options["order"], tuple) else range(4), 10)
    expected_rdm = 1.2 * (rules[:, None] != rules)
    np.testing.assert_allclose(contexts.compute_mean_rdm(representations), expected_rdm, atol=1e-12)
    fits = contexts.fits(representations)
    np.testing.assert_allclose(fits[["r_squared", "ceiling"]], 1)
    np.testing.assert_allclose(fits[["repetition", "temporal"]], 0, atol=1e-9)
    assert (fits["rule"] > 0.9).all()


def test_drift_is_fitted_against_true_time_under_shuffled_order(tmp_path):
    fits = contexts.fits(compute_representations(tmp_path, encode_time, order="shuffled"))
    first, second = np.triu_indices(40, 1)
    lags = (second - first) / 40
    temporal_r_squared = np.corrcoef(1 - np.cos(2 * lags), lags)[0, 1] ** 2
    assert (fits["r_squared"] >= temporal_r_squared).all()
    assert (fits["temporal"] > 0.7).all()
    assert (fits["rule"] < 0.01).all()


def test_rdm_rows_are_chronological_under_fixed_order(tmp_path):
    (representation,) = compute_representations(tmp_path, encode_time, seed_count=1, order="fixed")
    np.testing.assert_allclose(representation.rdm[0], 1 - np.cos(2 * np.arange(40) / 48), atol=1e-12)
    assert contexts.fits([representation])["ceiling"].isna().all()


@pytest.mark.parametrize(
    "encode_context",
    [lambda *_: 1.0, lambda *_: [np.nan, 1.0], lambda rule, _: [1.0] * (rule + 1), lambda *_: None],
    ids=["scalar", "nan", "varying size", "missing"],
)
def test_invalid_contexts_have_no_representation(tmp_path, encode_context):
    assert compute_representations(tmp_path, encode_context, seed_count=1) == []
