"""RNN-FW and its controls: their equations, shipped weights, meta-training and training data."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.memory import pretrain
from agents.memory.networks import FastWeightNetwork, HiddenLayer, get_slow_weights, make_plain_rnn
from agents.memory.pretrain import MemoryPretraining, pretrain_memory
from agents.memory.rnn_fw import KIND, MemoryWeights, PlainRnn, SequenceMemory
from agents.memory.sequences import add_context_noise, sample_repeating_sequences, score_recall
from agents.memory.weights import load_memory_factory
from agents.storage import tensor_files
from wcst_env.common.errors import InputError

SHIPPED_WEIGHTS = tensor_files.SHIPPED_DIRECTORY / "rnn-fw.safetensors"


def load_weights(name, size):
    return load_memory_factory(name, size)().weights


def evaluate_equations(weights, contexts):
    """Return the predictions of the paper's three equations, in float64 with column vectors."""
    w = {name: array.astype(float) for name, array in vars(weights).items()}
    h = np.zeros((len(w["b"]), 1))
    M = np.zeros((len(w["W_V"]), len(w["W_K"])))
    predictions = []
    for t, c in enumerate(contexts[:, :, None]):
        if t > 0:
            k = w["W_K"] @ h / np.sqrt(np.sum((w["W_K"] @ h) ** 2))
            M = (1 - w["alpha"]) * M - w["eta"] * (M @ k - w["W_V"] @ c) @ k.T
        h = np.tanh(w["W_ih"] @ c + w["W_hh"] @ h + w["b"][:, None])
        q = w["W_Q"] @ h / np.sqrt(np.sum((w["W_Q"] @ h) ** 2))
        predictions.append((w["W_O"] @ M @ q)[:, 0])
    return np.array(predictions)


def predict_stepwise(weights, contexts):
    memory = SequenceMemory(weights)
    return np.array([memory.predict(context) for context in contexts])


def score_predictions(weights, elements, order):
    """Return, for each step of `order` after the first, whether the nearest element is the true one."""
    predictions = predict_stepwise(weights, elements[order])[:-1]
    return np.linalg.norm(predictions[:, None] - elements, axis=2).argmin(axis=1) == order[1:]


@pytest.fixture(scope="module")
def shipped_weights():
    return load_weights("rnn-fw", 32)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(3, 12), st.integers(1, 40), st.booleans())
def test_memory_and_network_match_paper_equations(seed, size, hidden, step_count, is_recurrent):
    generator = torch.Generator().manual_seed(seed)
    layer = HiddenLayer(hidden, 1.0, 0.5 if is_recurrent else 0.0, bias_sd=0.5)
    network = FastWeightNetwork(size, layer, generator).requires_grad_(False)
    for parameter in network.parameters():  # unties Q from K and O from V
        parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    network.gate_logits.copy_(torch.randn(2, generator=generator) - torch.tensor([0, 1]))
    contexts = torch.randn(2, step_count, size, generator=generator)
    weights = MemoryWeights(**get_slow_weights(network))
    for sequence, network_predictions in zip(contexts.numpy(), network(contexts), strict=True):
        expected = evaluate_equations(weights, sequence)
        np.testing.assert_allclose(predict_stepwise(weights, sequence), expected, atol=1e-4)
        np.testing.assert_allclose(network_predictions, expected, atol=1e-4)


def test_plain_rnn_matches_torch_module():
    generator = torch.Generator().manual_seed(0)
    network = make_plain_rnn(4, HiddenLayer(9, 1.0, 0.8, bias_sd=0.5), generator).requires_grad_(False)
    network[1].weight.normal_(generator=generator)
    contexts = torch.randn(1, 12, 4, generator=generator)
    memory = PlainRnn(get_slow_weights(network))
    np.testing.assert_allclose(
        [memory.predict(context) for context in contexts[0].numpy()], network(contexts)[0], atol=1e-5
    )


@pytest.mark.parametrize("name", ["ff-fw", "rnn"])
def test_controls_are_trained_on_demand(name, tmp_path, monkeypatch):
    monkeypatch.setenv("WCST_CACHE", str(tmp_path))
    monkeypatch.setattr(
        pretrain, "pretrain_memory", lambda options: pretrain_memory(replace(options, hidden_size=8, steps=3))
    )
    memory = load_memory_factory(name, 32)()
    assert memory.predict(np.ones(32, np.float32)).shape == (32,)
    assert isinstance(memory, PlainRnn) if name == "rnn" else not memory.weights.W_hh.any()


def test_zero_contexts_give_zero_predictions(shipped_weights):
    assert not predict_stepwise(shipped_weights, np.zeros((5, 32))).any()


@pytest.mark.parametrize("length", [10, 30])
@pytest.mark.parametrize("ambiguous", [False, True])
def test_shipped_memory_recalls_unit_vectors(shipped_weights, length, ambiguous):
    rng = np.random.default_rng(0)
    duplicate_count = length // 10 if ambiguous else 0
    scores = []
    for _ in range(60):
        order = np.tile(rng.permutation(np.arange(length) % (length - duplicate_count)), 3)
        is_correct = score_predictions(
            shipped_weights, rng.normal(size=(length - duplicate_count, 32)), order
        )
        scores.append(is_correct[2 * length - 1 :] if ambiguous else is_correct[length : 2 * length - 1])
    assert np.mean(scores) >= 0.99


@pytest.mark.parametrize("scale", [0.05, 0.3])
def test_shipped_memory_recovers_from_perturbed_cycle(shipped_weights, scale):
    rng = np.random.default_rng(0)
    cycle = np.arange(12)
    for _ in range(5):
        elements = scale * (rng.normal(size=(12, 32)) + 0.3 * rng.normal(size=32))
        first_predictions = predict_stepwise(shipped_weights, elements)
        assert np.linalg.norm(first_predictions) < 0.4 * np.linalg.norm(elements)
        for perturbed_cycle in (rng.permutation(12), np.delete(cycle, 5), np.insert(cycle, 5, 5)):
            order = np.concatenate([np.tile(cycle, 10), perturbed_cycle, np.tile(cycle, 3)])
            first, _, third = score_predictions(shipped_weights, elements, order)[-36:].reshape(3, 12)
            assert first.mean() > 0.5
            assert third.all()


def test_default_options_match_shipped_metadata():
    _, metadata = tensor_files.read_file(SHIPPED_WEIGHTS, KIND)
    assert MemoryPretraining(SHIPPED_WEIGHTS, **metadata) == MemoryPretraining(SHIPPED_WEIGHTS)


def test_loading_memory_does_not_import_torch():
    code = "import sys, agents.memory.weights as m; m.load_memory_factory('rnn-fw', 32)"
    code += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_meta_training_reduces_error_and_preserves_global_generator(tmp_path, device):
    rng_state = torch.get_rng_state()
    errors = []
    contexts = np.tile(np.random.default_rng(0).normal(0, 0.2, (20, 16)), (3, 1))
    targets = contexts[1:].copy()
    targets[:20] = 0  # as in training, the target is zero until an element repeats
    for steps in (1, 100):
        pretrain_memory(MemoryPretraining(tmp_path / "memory", 16, 48, steps, rate=1e-2, device=device))
        predictions = predict_stepwise(load_weights(tmp_path / "memory", 16), contexts)
        errors.append(np.square(predictions[:-1] - targets).mean())
    assert errors[1] < 0.9 * errors[0]
    assert torch.equal(rng_state, torch.get_rng_state())


def test_on_demand_weights_are_cached_and_retrained_if_corrupt(tmp_path, monkeypatch):
    output_paths = []

    def pretrain_small_memory(options):
        output_paths.append(options.out)
        pretrain_memory(replace(options, hidden_size=8, steps=2))

    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "new"))
    monkeypatch.setattr(pretrain, "pretrain_memory", pretrain_small_memory)
    with ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(load_weights, ["rnn-fw"] * 2, [5, 5])
    assert first.W_O.shape == (5, 5)
    assert len(output_paths) == 1

    (cached_file,) = (tmp_path / "new").glob("*.safetensors")
    cached_file.write_bytes(cached_file.read_bytes()[:-10])
    np.testing.assert_array_equal(load_weights("rnn-fw", 5).W_hh, first.W_hh)
    assert len(output_paths) == 2


def test_invalid_files_and_options_are_rejected(tmp_path):
    with pytest.raises(InputError, match="context_size 32, not 16"):
        load_weights(SHIPPED_WEIGHTS, 16)
    with pytest.raises(InputError, match="Check the path"):
        load_weights(tmp_path / "missing", 32)
    with pytest.raises(InputError, match="steps"):
        MemoryPretraining(tmp_path / "memory", steps=0)
    with pytest.raises(InputError, match="Cannot write"):
        pretrain_memory(MemoryPretraining(tmp_path))


@given(st.integers(0, 10**6), st.lists(st.tuples(st.integers(3, 30), st.booleans()), min_size=1, max_size=4))
def test_sequences_are_periodic_and_branch_only_if_ambiguous(seed, rows):
    lengths, ambiguous = map(torch.tensor, zip(*rows, strict=True))
    sequences = sample_repeating_sequences(
        torch.Generator().manual_seed(seed), lengths, ambiguous, 70, 4
    ).tolist()
    for (length, is_ambiguous), sequence in zip(rows, sequences, strict=True):
        assert sequence[length:] == sequence[:-length]
        successors = {}
        for element, successor in pairwise(sequence):
            successors.setdefault(tuple(element), set()).add(tuple(successor))
        assert max(map(len, successors.values())) == (2 if is_ambiguous else 1)


def test_context_noise_repeats_skips_and_shuffles_few_elements():
    rules = add_context_noise(
        torch.Generator().manual_seed(0), 100 * torch.eye(12).expand(200, -1, -1), 4
    ).argmax(-1)
    stride_frequencies = (rules.diff() % 12).flatten().bincount() / rules.diff().numel()
    repeated, in_order, skipped = stride_frequencies[:3]
    shuffled = stride_frequencies[3:].sum()
    assert in_order > 0.75
    assert min(repeated, skipped, shuffled) > 0.02


def test_score_recall_uses_preceding_prediction():
    sequence = torch.tensor([0.0, 1, 0, 2] * 2)[None, :, None]
    predictions = torch.tensor([0.9, 0.2, 1.4, -5, 0.4, 0, 9, 0])[None, :, None]
    assert score_recall(predictions, sequence, 4)[0].tolist() == [0, 1, 1, 0, 1, 0, 1, 1]
