"""`winn-recall` and its components: the order model, the library, the hypotheses and the concepts."""

from itertools import groupby

import gymnasium as gym
import numpy as np
import pytest

import agents
import wcst_env
from agents.recall.features import CONCEPT_COUNT, load_feature_extractor
from agents.recall.hypotheses import HypothesisSpace
from agents.recall.library import ContextLibrary
from agents.recall.order import OrderModel
from agents.recall.settings import RecallSettings
from wcst_env.rules import SIMPLE_RULES


def count_block_errors(name, settings=None, **options):
    """Run one episode, and return the error count of each block, the detection count and the agent."""
    env = gym.make("wcst_env:WCST3DShapes-v0", **options)
    agent = agents.make(name, env, **settings or {})
    observation, info = env.reset(seed=0)
    errors, detections, done = np.zeros(env.unwrapped.options.blocks), 0, False
    agent.observe(agents.Feedback(None, observation, False, {key: info[key] for key in agent.privileges}))
    while not done:
        action = agent.act(observation)
        errors[info["block"]] += action != info["label"]
        observation, reward, done, _, info = env.step(action)
        agent.observe(
            agents.Feedback(reward, observation, done, {key: info[key] for key in agent.privileges})
        )
        detections += agent.diagnostics()["detected"]
    return errors, detections, agent


def predict_order(blocks, entry_count):
    """Return the probability that an online `OrderModel` assigns to each of `blocks` after the first."""
    model, probabilities = OrderModel(), []
    for count in range(1, len(blocks)):
        history, possible = np.array(blocks[:count]), np.arange(entry_count) != blocks[count - 1]
        probabilities.append(model.predict(history, possible)[blocks[count]])
        model.update_scores(history, possible, blocks[count])
    return np.array(probabilities)


def test_order_model_learns_history_dependent_successor():
    assert predict_order([0, 1, 0, 2] * 8, 4)[-4:].min() > 0.95


def test_order_model_learns_sampling_without_replacement():
    rng = np.random.default_rng(0)
    blocks = [next(group) for _, group in groupby(np.concatenate([rng.permutation(12) for _ in range(10)]))]
    assert predict_order(blocks, 12)[-60:].mean() > 1.2 / 11


def test_refinement_matches_probit_posterior_moments():
    from scipy.stats import norm

    library = ContextLibrary(RecallSettings(context_size=2, prior_sd=1.0, drift_sd=0.0))
    entry, jacobian, margin = library.add_entry(readout_sd=1.0), np.array([2.0, -1.0]), -0.5
    noise, readout_gradient = 0.05, 1.5 * np.eye(library.readouts.shape[1])[0]
    library.refine_entry(entry, jacobian, readout_gradient, margin, noise)
    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 71)] * 3), axis=-1).reshape(-1, 3)
    likelihood = noise + (1 - 2 * noise) * norm.cdf((margin + grid @ [*jacobian, 1.5]) * np.sqrt(np.pi / 8))
    weights, state = norm.pdf(grid).prod(axis=1) * likelihood, library.state()
    means, covariance = np.average(grid, 0, weights), np.cov(grid.T, aweights=weights, ddof=0)
    np.testing.assert_allclose([*library.contexts[entry], library.readouts[entry, 0]], means, atol=1e-5)
    np.testing.assert_allclose(state["covariances"][entry], covariance[:2, :2], atol=1e-5)
    np.testing.assert_allclose(state["readout_covariances"][entry, 0, 0], covariance[2, 2], atol=1e-5)


def test_single_and_vectorised_hypothesis_predictions_agree():
    hypotheses = HypothesisSpace(RecallSettings(capacity=3))
    atoms = np.random.default_rng(0).random(3 + CONCEPT_COUNT)
    individual = [
        hypotheses.predict_hypothesis(index, atoms[hypotheses.get_atoms(index)])
        for index in range(hypotheses.new_rule)
    ]
    np.testing.assert_allclose(hypotheses.predict_hypotheses(atoms, 0.3), [*individual, 0.3])
    is_available = atoms > 0.5
    for block in np.flatnonzero(is_available)[[0, 1, 2, 0]]:
        np.testing.assert_allclose(hypotheses.compute_switch_priors(is_available).sum(axis=1), 1)
        hypotheses.record_block(block, is_new=False)


def test_unsupervised_concepts_recover_most_colours():
    colours = [name for name, (factor, _) in SIMPLE_RULES.items() if factor < 3]
    images, labels = wcst_env.sample(colours, 600, seed=1)
    agreement = (load_feature_extractor("rendered").predict_concepts(images).T[:, None] > 0.5) == labels.T
    assert np.count_nonzero(agreement.mean(axis=-1).max(axis=0) > 0.99) >= 28


@pytest.mark.slow
def test_recall_reuses_pretrained_contexts_with_few_errors():
    errors, detections, agent = count_block_errors(
        "winn-recall", order="fixed", sequences=4, block_length=200
    )
    assert agent.privileges == ()
    last_blocks = agent.batch_agent.state()["run"][0]["hypotheses"]["history"][-36:]
    assert np.isin(last_blocks, range(12)).mean() > 0.9  # the pretrained entries
    assert errors[24:].mean() <= 1.5
    assert detections == pytest.approx(len(errors) - 1, rel=0.1)


INDEPENDENT_SAMPLING = {"sampling": "independent", "sequences": 4, "block_length": 50}
DEFAULT_PRETRAINING = {"pretraining_rules": wcst_env.DEFAULT_RULES}


@pytest.mark.parametrize(
    ("rules", "settings", "ablation"),
    [
        pytest.param(
            ["orange wall", "cyan wall", "purple floor", "lime floor"],
            DEFAULT_PRETRAINING,
            {"concepts": False},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["red wall or cube", "blue floor or sphere", "green wall or cylinder"],
            DEFAULT_PRETRAINING,
            {"pairs": False},
            marks=pytest.mark.slow,
        ),
        (["cube", "sphere"], {"pretraining": "untrained"}, {"readout_sd": 0}),
    ],
    ids=["unseen colours", "compositions", "shapes from scratch"],
)
def test_ablation_increases_errors_on_new_rules(rules, settings, ablation):
    full_errors, ablated_errors = (
        count_block_errors("winn-recall", settings | overrides, rules=rules, **INDEPENDENT_SAMPLING)[0]
        for overrides in ({}, ablation)
    )
    assert full_errors[-len(rules) :].mean() <= 5
    assert full_errors.sum() < 0.7 * ablated_errors.sum()


@pytest.mark.slow
def test_recall_learns_more_rules_than_capacity():
    settings = {"capacity": 3, "concepts": False}
    errors, _, agent = count_block_errors("winn-recall", settings, sequences=2, block_length=100)
    assert agent.batch_agent.state()["run"][0]["library"]["contexts"].shape == (3, 32)
    assert errors[12:].mean() < 25


@pytest.mark.parametrize("noise", [0, 0.1])
def test_hmm_is_near_ideal_observer_on_pretrained_rules(noise):
    options = INDEPENDENT_SAMPLING | {"block_end": "chance", "false_feedback": noise}
    hmm_errors, ideal_errors = (
        count_block_errors(name, **options)[0].mean() for name in ("hmm", "ideal-observer")
    )
    assert ideal_errors < hmm_errors < ideal_errors + 1.2
