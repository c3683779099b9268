"""The memory study."""

from itertools import product

import pandas as pd
import pytest
import torch

from agents.memory import comparison
from agents.memory.networks import HiddenLayer, make_plain_rnn
from evaluation.studies import memory
from evaluation.studies.claims import StudyOptions


def forbid_training(monkeypatch):
    monkeypatch.setattr(comparison, "train_network", lambda *arguments: pytest.fail("A network was trained."))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_retraining_separates_models_and_reuses_saved_weights(tmp_path, monkeypatch, device):
    options = StudyOptions(tmp_path, seed_count=2, device=device, quick=True, retrain=True)
    assert [len(claim.samples) for claim in memory.run_study(options)] == [2] * 9
    assert (tmp_path / "figures" / "memory.png").exists()

    table = pd.read_csv(tmp_path / "memory.csv")
    parameter_counts = table.groupby("model").parameters.first()
    rnn_count = 220 * 32 + 220 * 220 + 220 + 32 * 220
    assert parameter_counts["RNN-220"] == rnn_count
    assert parameter_counts[["RNN-FW", "FF-FW"]].tolist() == pytest.approx([rnn_count] * 2, rel=0.004)
    assert (
        table[table.presentation == 1].accuracy.mean() < 0.15
    )  # later elements do not leak into predictions
    final_accuracy = table[table.presentation == 4].groupby(["model", "kind"]).accuracy.mean()
    assert min(final_accuracy["RNN-FW"].min(), final_accuracy["FF-FW", "non-ambiguous"]) > 0.97
    assert final_accuracy["FF-FW", "ambiguous"] < 0.92

    forbid_training(monkeypatch)
    pd.testing.assert_frame_equal(memory.evaluate_networks(options), table)


def test_bundled_weights_predict_sequences_without_training(tmp_path, monkeypatch):
    forbid_training(monkeypatch)
    table = memory.evaluate_networks(StudyOptions(tmp_path, seed_count=2, device="cpu", quick=True))
    accuracy = (
        table.query("presentation == 4 and length == 10").groupby(["model", "training"]).accuracy.mean()
    )
    assert accuracy.drop(("RNN-220", "all lengths")).min() > 0.7


def test_packed_rnn_loss_and_gradients_match_torch_rnn():
    generator = torch.Generator().manual_seed(0)
    network = make_plain_rnn(comparison.SIZE, HiddenLayer(20, 0.5, 0.9, 0.3), generator)
    torch.nn.init.normal_(network[1].weight, generator=generator)
    sequences = torch.randn(5, 12, comparison.SIZE, generator=generator)
    step_counts = torch.tensor([3, 11, 7, 7, 1])
    loss_weights = torch.rand(5, 11, generator=generator) * (torch.arange(11) < step_counts[:, None])
    actual = comparison.compute_rnn_loss(network, sequences, loss_weights, step_counts, torch.float32)
    expected = (loss_weights * (network(sequences[:, :-1]) - sequences[:, 1:]).square().mean(-1)).sum()
    torch.testing.assert_close(actual, expected)
    parameters = list(network.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(actual, parameters), torch.autograd.grad(expected, parameters)
    )


def create_table(get_accuracy):
    """Return the study's table for three seeds, with `get_accuracy(row)` less 0.001 times the seed."""
    rows = product(
        memory.MODELS, ["all lengths", "one length"], memory.SEQUENCE_KINDS, (10, 30), range(1, 5), range(3)
    )
    columns = ["model", "training", "kind", "length", "presentation", "seed"]
    table = pd.DataFrame(rows, columns=columns).assign(parameters=1)
    return table.assign(accuracy=table.apply(get_accuracy, axis=1) - 0.001 * table.seed)


def get_published_accuracy(row):
    if row.presentation == 1 or row.training == "one length":
        return 0.05
    if row.model.endswith("FW"):
        return 0.8 if row.kind == "ambiguous" and (row.model == "FF-FW" or row.presentation == 2) else 1
    return 0.05 if row.length == 30 else {"RNN-220": 0.4, "RNN-1024": 1}[row.model]


def get_contradicting_accuracy(row):
    if row.model.endswith("FW") or row.kind == "ambiguous":
        return 0.5
    return 0.9 if row.length == 30 else 0.6


@pytest.mark.parametrize(
    ("get_accuracy", "expected"),
    [(get_published_accuracy, "reproduced"), (get_contradicting_accuracy, "not reproduced")],
)
def test_verdicts_match_scripted_accuracies(get_accuracy, expected):
    assert {claim.verdict for claim in memory.build_claims(create_table(get_accuracy))} == {expected}
