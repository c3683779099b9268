"""The learning routine on the kernel backend, with the autograd backend and a plain loop as oracles."""

import numpy as np
import pytest
import torch

from agents import Feedback
from agents.backbone.small_cnn import SmallCNN
from agents.kernels.torch_ops import TorchOps
from agents.storage import state
from agents.torch_settings import use_exact_convolutions
from agents.winn.backends.kernels import KernelBackend
from agents.winn.model import WiNN
from agents.winn.settings import PaperSettings
from evaluation.benchmarks.plain import PlainLoop
from evaluation.tasks.wcst import PAPER_AGENTS
from tests.agents.winn.rollouts import BatchRollout

DETECTOR = {"rho": 0.2, "threshold": 4, "epsilon": 0.03}
BACKENDS = ["numba", "torch", "autograd"]


@pytest.fixture
def make_rollout(monkeypatch):
    """Return a function that starts two runs of `winn` on one of `BACKENDS`."""

    def start_rollout(backend):
        if backend == "torch":
            monkeypatch.setattr("agents.winn.backends.kernels.make_ops", TorchOps)
        return BatchRollout(("winn", "winn"), (0, 1), kernels=backend != "autograd", max_context_steps=10)

    return start_rollout


@pytest.mark.parametrize(
    ("ops", "network"),
    [
        ("numba", "pretrained"),
        *(pytest.param("numba", name, marks=pytest.mark.slow) for name in ("untrained", "small")),
        *(
            pytest.param("torch", name, marks=pytest.mark.slow)
            for name in ("pretrained", "untrained", "small")
        ),
        *(
            pytest.param("cuda", name, marks=pytest.mark.cuda)
            for name in ("pretrained", "untrained", "small")
        ),
    ],
)
def test_kernels_match_autograd_on_each_trial(ops, network, small_backbone, monkeypatch):
    if ops == "torch":
        monkeypatch.setattr("agents.winn.backends.kernels.make_ops", TorchOps)
    settings = DETECTOR | {"threshold": 3, "pause": 0}
    if network != "pretrained":  # it reaches the step limit on many images, so a low limit saves time
        settings |= {"pretraining": "untrained", "max_context_steps": 10}
    if network == "small":
        settings |= {"backbone": small_backbone, "context_size": 37, "memory": "zero"}
    runs = (PAPER_AGENTS, (0, 1, 2, 3), "cuda" if ops == "cuda" else "cpu")
    kernels = BatchRollout(*runs, **settings)
    autograd = BatchRollout(*runs, kernels=False, **settings)
    assert (kernels.backend.name, autograd.backend.name) == ("kernels", "autograd")
    initial_weights = [kernels.backend.get_weights(run) for run in range(4)]
    step_counts = detection_count = 0
    for _ in range(130):
        actual, expected = kernels.run_trials(1), autograd.run_trials(1)
        np.testing.assert_array_equal(actual > 0, expected > 0)
        np.testing.assert_allclose(actual, expected, atol=1e-2)
        diagnostics = kernels.agent.diagnostics()
        np.testing.assert_array_equal(
            diagnostics["context_updates"], autograd.agent.diagnostics()["context_updates"]
        )
        np.testing.assert_allclose(kernels.backend.contexts, autograd.backend.contexts, atol=3e-3)
        # Rounding sometimes flips the sign of a ReLU's input, and the search would amplify the difference.
        for run, context in enumerate(kernels.backend.contexts):
            autograd.backend.set_context(run, context)
        step_counts += diagnostics["context_updates"]
        detection_count += diagnostics["detected"][3]
    assert step_counts.min() > 10
    assert detection_count > 0

    for run in range(4):
        actual, expected = kernels.backend.get_weights(run), autograd.backend.get_weights(run)
        change = expected["attention"] - initial_weights[run]["attention"]
        error = actual["attention"] - expected["attention"]
        assert np.median(np.abs(error)) < 0.005 * np.median(np.abs(change))
        assert np.linalg.norm(error) < 0.05 * np.linalg.norm(change)  # Adam scales such a flip to a full step
        error = np.abs(actual["readout"] - expected["readout"])
        assert np.quantile(error, 0.99) < 2e-5
        assert error[-1] < 2e-5  # the bias
        assert error.max() < 5 * PaperSettings.slow_rate


@pytest.mark.parametrize("name", ["winn-rnn-fw", "winn-rnn-fw-detect"])
def test_routine_matches_plain_loop(name):
    rollout, plain = BatchRollout((name,), (0,)), PlainLoop(name)
    agent, images = rollout.agent, rollout.images
    for _ in range(70):
        actions = agent.act(images)
        assert plain.act(images[0]) == actions[0]
        images, rewards, done, _, info = rollout.env.step(actions)
        agent.observe(Feedback(rewards, images, done, info))
        plain.observe(Feedback(rewards[0], images[0], done[0], {"switched": info["switched"][0]}))
        assert plain.context_update_count == agent.diagnostics()["context_updates"][0]
        plain.context.data.copy_(torch.tensor(agent.backend.contexts[0]))


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("limit", [0, 3])
def test_search_stops_at_step_limit(kernels, limit):
    rollout = BatchRollout(("winn",), (0,), kernels=kernels, max_context_steps=limit, context_rate=1e-9)
    step_counts = set()
    for _ in range(12):
        rollout.run_trials(1)
        step_counts.add(rollout.agent.diagnostics()["context_updates"].item())
    assert step_counts == {0, limit}
    assert rollout.backend.contexts.any() == (limit > 0)


def test_run_is_bit_identical_in_any_batch():
    names, seeds = (*PAPER_AGENTS, "winn"), (0, 0, 0, 1, 2)
    batched = BatchRollout(names, seeds, **DETECTOR).run_trials(150)
    for run, (name, seed) in enumerate(zip(names, seeds, strict=True)):
        single = BatchRollout((name,), (seed,), **DETECTOR).run_trials(150)
        np.testing.assert_array_equal(single[:, 0], batched[:, run])


@pytest.mark.cuda
def test_gpu_rollout_is_deterministic():
    first, second = (
        BatchRollout(PAPER_AGENTS, (0, 1, 2, 3), "cuda", **DETECTOR).run_trials(400) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("backend", BACKENDS)
def test_lesion_gives_logits_of_lesioned_model(backend, make_rollout):
    rollout = make_rollout(backend)
    rollout.run_trials(20)  # on Numba, this leaves deferred steps
    backend, images = rollout.backend, rollout.images
    original = backend.forward(images)
    weights = backend.get_weights(1)
    weights["attention"][:, :4096] = 0
    weights["readout"][::2] = 0
    backend.set_weights(1, weights)

    np.testing.assert_equal(backend.get_weights(1), weights)
    actual = backend.forward(images)
    expected = WiNN.pretrained().load_slow_weights(weights)(images[1:], backend.contexts[1])
    assert actual[1] == pytest.approx(expected.item(), abs=1e-3)
    assert abs(actual[1] - original[1]) > 0.5
    assert actual[0] == original[0]


def test_kernels_match_autograd_after_lesion(make_rollout):
    def run_lesioned(backend):
        rollout = make_rollout(backend)
        rollout.run_trials(12)
        attention = rollout.backend.get_weights(0)["attention"]
        attention[:, 4096:] = 0
        rollout.backend.set_weights(0, {"attention": attention})
        return rollout.run_trials(8)

    actual, expected = run_lesioned("numba"), run_lesioned("autograd")
    np.testing.assert_allclose(actual, expected, atol=2e-2)
    assert np.abs(actual - make_rollout("numba").run_trials(20)[12:]).max() > 0.5


@pytest.mark.parametrize("backend", BACKENDS)
def test_lesion_affects_evaluate_contexts(backend, make_rollout):
    rollout = make_rollout(backend)
    image = rollout.images[0]
    contexts = np.random.default_rng(0).normal(0, 0.2, (3, 32)).astype(np.float32)
    assert np.ptp(rollout.backend.evaluate_contexts(image, contexts)) > 0.5
    rollout.backend.set_weights(0, {"attention": np.zeros((32, 7168), np.float32)})
    assert np.ptp(rollout.backend.evaluate_contexts(image, contexts)) < 1e-4


@pytest.mark.parametrize("backend", BACKENDS)
def test_reading_weights_and_activity_has_no_effect(backend, make_rollout):
    actual, expected = make_rollout(backend), make_rollout(backend)
    for _ in range(4):
        np.testing.assert_array_equal(actual.run_trials(4), expected.run_trials(4))
        actual.backend.get_weights(0)
        actual.backend.compute_activity()
    states = [
        state.copy_state(state.select_run(rollout.backend.state(), 0, 2)) for rollout in (actual, expected)
    ]
    np.testing.assert_equal(*states)


def test_captured_steps_never_read_on_host(monkeypatch):
    """Reading a meta tensor raises an error, as does combining it with a tensor of another device."""
    captured = []

    class MetaOps(TorchOps):
        def capture_step(self, step):
            with use_exact_convolutions():
                step()
            captured.append(step)
            return step

    monkeypatch.setattr("agents.winn.backends.kernels.make_ops", MetaOps)
    weights = {"attention": np.zeros((32, 7168)), "readout": np.zeros(1025)}
    attention = KernelBackend(SmallCNN.load(), [weights] * 3, 1e-4, "meta").attention
    assert len(captured) == 5
    assert attention.weights.shape == (3, 32, 7168)
    assert attention.weights.is_meta
