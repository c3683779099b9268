"""The autograd backend with `torch.compile`, with its eager execution as the oracle."""

import copy
import os
import shutil
from functools import partial

import numpy as np
import pytest
import torch

from agents.backbone.small_cnn import SmallCNN
from agents.winn.backends import autograd
from agents.winn.model import WiNN
from tests.agents.winn.rollouts import BatchRollout


def train_backend(seeds, device, backbone, **settings):
    """Return a small channel-modulated WiNN's backend after 25 trials, and all contexts and logits."""
    settings |= {"modulation": "channel", "pretraining": "untrained", "max_context_steps": 3}
    rollout = BatchRollout(("winn",) * len(seeds), seeds, device, backbone=backbone, **settings)
    rows = []
    for _ in range(25):
        rollout.run_trials(1)
        rows.append(np.column_stack([rollout.backend.contexts * 100, rollout.backend.logits]))
    assert rows[-1][:, :-1].any() and (rows[-1] != rows[12]).all()
    return rollout.backend, np.array(rows)


def enable_compilation(monkeypatch, compiler=None):
    """Compile after 10 trials, with the `torch.compile` backend `compiler` if one is given."""
    monkeypatch.setattr(autograd, "COMPILED_AFTER", 10)
    if compiler:
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compiler))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "seeds"), [("cpu", (0,)), pytest.param("cuda", (0, 1), marks=pytest.mark.cuda)]
)
def test_compiled_model_matches_eager_model(device, seeds, small_backbone, monkeypatch):
    if not shutil.which(os.environ.get("CXX", "g++")):
        pytest.skip("needs a C++ compiler")
    eager, expected = train_backend(seeds, device, small_backbone)
    enable_compilation(monkeypatch)
    compiled, actual = train_backend(seeds, device, small_backbone)
    assert (eager.name, compiled.name) == ("autograd", "autograd, compiled")
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    np.testing.assert_allclose(compiled.get_weights(0)["readout"], eager.get_weights(0)["readout"], atol=1e-5)

    compiled.set_weights(0, {"readout": 3 * compiled.get_weights(0)["readout"]})
    eager.set_weights(0, {"readout": 3 * eager.get_weights(0)["readout"]})
    np.testing.assert_allclose(compiled.repeat_forward(), eager.repeat_forward(), atol=1e-2)


class TiedModel(WiNN):
    """Has a weight with two names, and trainable filters, which are not contiguous in memory."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gain = self.bias = torch.nn.Parameter(torch.ones(()))
        self.stages[-1].requires_grad_(True)

    def read_out(self, activity):
        return super().read_out(activity) * self.gain + self.bias - 1


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(0,), (0, 1)])
def test_traced_model_trains_tied_and_stage_weights(seeds, small_backbone, monkeypatch):
    eager, expected = train_backend(seeds[-1:], "cpu", small_backbone, model=TiedModel)
    enable_compilation(monkeypatch, "aot_eager")
    compiled, actual = train_backend(seeds, "cpu", small_backbone, model=TiedModel)
    assert compiled.name == "autograd, compiled"
    np.testing.assert_allclose(actual[:, -1:], expected, atol=2e-3)
    weights = compiled.get_weights(len(seeds) - 1)
    assert weights["gain"] == pytest.approx(copy.deepcopy(eager).get_weights(0)["gain"], abs=1e-6)
    assert np.abs(weights["stages.1.kernel"] - SmallCNN.load(small_backbone).arrays["kernel1"]).max() > 1e-4


class AnnealedModel(WiNN):
    gain = 1.0

    def read_out(self, activity):
        return super().read_out(activity) * self.gain


def test_compiled_model_reads_changed_attribute_and_weights(small_backbone, monkeypatch):
    enable_compilation(monkeypatch, "aot_eager")
    compiled = train_backend((0,), "cpu", small_backbone, model=AnnealedModel)[0]
    original_logits = compiled.repeat_forward()
    monkeypatch.setattr(AnnealedModel, "gain", 3.0)
    assert compiled.repeat_forward() == pytest.approx(3 * original_logits)
    compiled.set_weights(0, {"readout": 2 * compiled.get_weights(0)["readout"]})
    assert compiled.repeat_forward() == pytest.approx(6 * original_logits)
    assert compiled.name == "autograd, compiled"


class SummedModel(WiNN):
    gains = (1.0,)

    def read_out(self, activity):
        return super().read_out(activity) * sum(gain for gain in self.gains)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attribute", "new_value"),
    [("gains", [1.0, 2.0]), ("read_out", lambda self, activity: 3 * WiNN.read_out(self, activity))],
    ids=["longer list", "replaced method"],
)
def test_compiled_model_is_recompiled_only_after_a_change(attribute, new_value, small_backbone, monkeypatch):
    graphs = []

    def record_graph(graph, example_inputs, **options):
        graphs.append(graph)
        return graph.forward

    enable_compilation(monkeypatch, record_graph)
    monkeypatch.setattr(SummedModel, "gains", [1.0])
    compiled = train_backend((0,), "cpu", small_backbone, model=SummedModel)[0]
    original_logits = compiled.repeat_forward()
    assert len(graphs) == 1
    monkeypatch.setattr(SummedModel, attribute, new_value)
    assert compiled.repeat_forward() == pytest.approx(3 * original_logits)
    assert (len(graphs), compiled.name) == (2, "autograd, compiled")


class BranchingModel(WiNN):
    def modulate(self, features, attention):
        return features * (1 + attention) if attention.sum() > 0 else features * attention.exp()


def test_uncompilable_model_falls_back_to_eager(small_backbone, monkeypatch):
    expected = train_backend((0,), "cpu", small_backbone, model=BranchingModel)[1]
    enable_compilation(monkeypatch)
    backend, actual = train_backend((0,), "cpu", small_backbone, model=BranchingModel)
    assert backend.name == "autograd"
    np.testing.assert_array_equal(actual, expected)
