"""Representational similarity analysis, against rsatoolbox and on synthetic contexts."""

import numpy as np
import pytest

from evaluation import rsa
from wcst_env.common.errors import InputError

SEQUENCES = np.repeat(np.arange(10), 12)
FIXED_ORDER = np.tile(np.arange(12), 10)


@pytest.fixture
def rsatoolbox():
    return pytest.importorskip("rsatoolbox")  # it requires h5py, which has no build for Python 3.15


def sample_shuffled_order(rng):
    return np.concatenate([rng.permutation(12) for _ in range(10)])


def sample_contexts(rng, rules, rule=0.0, repetition=0.0, temporal=0.0):
    """Return 120 noisy contexts with the given weight on each hypothesis's structure."""
    return (
        rule * rng.normal(size=(12, 32))[rules]
        + repetition * rng.normal(size=(10, 32))[SEQUENCES]
        + temporal * rng.normal(size=(120, 32)).cumsum(axis=0)
        + 0.3 * rng.normal(size=(120, 32))
    )


def fit_with_rsatoolbox(rsatoolbox, observed, models):
    """Return the R squared of the regression of the RDM `observed` on `models`."""
    data = rsatoolbox.rdm.RDMs(observed[None])
    model = rsatoolbox.model.ModelWeighted("joint", rsatoolbox.rdm.RDMs(np.stack(models)))
    prediction = model.predict_rdm(rsatoolbox.model.fit_regress(model, data, method="corr"))
    return rsatoolbox.rdm.compare(prediction, data, "corr").item() ** 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_rdm_and_fit_match_rsatoolbox(rsatoolbox, seed):
    rng = np.random.default_rng(seed)
    rules = sample_shuffled_order(rng)
    contexts = sample_contexts(rng, rules, rule=1, repetition=0.5, temporal=0.2)
    observed, models = rsa.rdm(contexts), rsa.hypotheses(rules, SEQUENCES)
    expected = rsatoolbox.rdm.calc_rdm(
        rsatoolbox.data.Dataset(contexts), method="correlation"
    ).get_matrices()[0]
    np.testing.assert_allclose(observed, expected, atol=1e-12)

    fit = rsa.fit(observed, models)
    joint = fit_with_rsatoolbox(rsatoolbox, expected, list(models.values()))
    assert fit.r_squared == pytest.approx(joint)
    for name in models:
        others = [model for other, model in models.items() if other != name]
        assert fit.unique_variance[name] == pytest.approx(
            joint - fit_with_rsatoolbox(rsatoolbox, expected, others)
        )


@pytest.mark.slow
def test_noise_ceiling_matches_squared_rsatoolbox_ceiling(rsatoolbox):
    rng = np.random.default_rng(0)
    rdms = np.stack(
        [rsa.rdm(sample_contexts(rng, FIXED_ORDER, rule=1, temporal=0.1 * seed)) for seed in range(5)]
    )
    ceiling, data = rsa.noise_ceiling(rdms), rsatoolbox.rdm.RDMs(rdms)
    np.testing.assert_allclose(
        ceiling, rsatoolbox.rdm.compare(rsatoolbox.util.pooling.pool_rdm(data, "corr"), data, "corr")[0] ** 2
    )
    assert np.sqrt(ceiling).mean() == pytest.approx(
        rsatoolbox.inference.boot_noise_ceiling(data, method="corr")[1]
    )


@pytest.mark.parametrize("structure", ["rule", "repetition", "temporal"])
def test_fit_recovers_structure_under_shuffled_order(structure):
    rng = np.random.default_rng(0)
    rules = sample_shuffled_order(rng)
    fit = rsa.fit(rsa.rdm(sample_contexts(rng, rules, **{structure: 1})), rsa.hypotheses(rules, SEQUENCES))
    assert fit.unique_variance.pop(structure) > 0.4
    assert max(fit.unique_variance.values()) < 0.02


def test_fit_finds_no_structure_with_mislabelled_rows():
    rng = np.random.default_rng(0)
    observed = rsa.rdm(sample_contexts(rng, sample_shuffled_order(rng), rule=1))
    assert rsa.fit(observed, rsa.hypotheses(FIXED_ORDER, SEQUENCES)).r_squared < 0.02


def test_rdm_distance_of_constant_contexts():
    observed = rsa.rdm([[0, 0, 0], [0.1, 0.1, 0.1], [1e-20, 2e-20, 3e-20], [3, 2, 1]])
    np.testing.assert_allclose(observed, [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 2], [1, 1, 2, 0]])


def test_constant_rdms_explain_no_variance():
    constant = rsa.rdm(np.zeros((120, 32)))
    assert rsa.fit(constant, rsa.hypotheses(FIXED_ORDER, SEQUENCES)).r_squared == 0
    assert rsa.noise_ceiling([constant, constant]).tolist() == [0, 0]

    one_sequence = rsa.hypotheses(np.arange(12), np.zeros(12))
    fit = rsa.fit(one_sequence["temporal"], one_sequence)
    assert fit.unique_variance == pytest.approx({"rule": 0, "repetition": 0, "temporal": 1})


@pytest.mark.parametrize(
    "call",
    [
        lambda: rsa.rdm([1, 2, 3]),
        lambda: rsa.rdm([[1, np.nan], [1, 2]]),
        lambda: rsa.hypotheses([0, 1], [0]),
        lambda: rsa.fit(np.eye(3), rsa.hypotheses([0, 1], [0, 0])),
        lambda: rsa.noise_ceiling([]),
        lambda: rsa.noise_ceiling([np.full((3, 3), np.nan)]),
    ],
)
def test_invalid_arrays_raise_input_error(call):
    with pytest.raises(InputError):
        call()
