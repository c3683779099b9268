"""The CPU's deferred Adam against torch's, on gradients that are mostly tiny and occasionally large."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import agents
from agents.kernels import deferral
from agents.kernels.numba_ops import NumbaOps
from agents.kernels.ops import AdamState, compute_adam_schedule
from agents.kernels.torch_ops import TorchOps
from agents.winn.model import WiNN

UNIT_COUNT, RATE = 300, 1e-4


@pytest.mark.parametrize(
    ("log_sd", "context_size"),
    [
        pytest.param(0.5, 32, marks=pytest.mark.slow),
        pytest.param(2, 32, marks=pytest.mark.slow),
        (4, 32),
        (2, 21),
    ],
)
def test_deferred_adam_matches_torch_adam(log_sd, context_size):
    ops = NumbaOps()
    rng = np.random.default_rng(0)
    initial = rng.normal(0, 0.1, (1, context_size, UNIT_COUNT))
    state = AdamState(*map(ops.make_attention_array, (initial, 0 * initial, 0 * initial)))
    deferred = ops.make_deferred_array(np.zeros((1, deferral.ROW_COUNT, UNIT_COUNT)))
    context = ops.make_array(np.zeros((1, context_size)))
    modulation = ops.make_array(np.zeros((1, UNIT_COUNT)))
    reference = torch.tensor(initial, requires_grad=True)
    optimiser = torch.optim.Adam([reference], RATE)
    deferred_fractions = []
    for step in range(1, 1501):
        schedule = compute_adam_schedule(RATE, step)
        if step % 400 == 1:
            ops.flush_deferred_steps(state, deferred, context, schedule[0, 1])
            context = ops.make_array(rng.normal(0, 0.2, (1, context_size)))
        active = rng.random(UNIT_COUNT) < np.linspace(0, 1, UNIT_COUNT)  # from never to always
        gradient = ops.make_array(rng.lognormal(-7, log_sd) * rng.normal(size=(1, UNIT_COUNT)) * active)
        ops.step_attention(
            state, deferred, context, ops.make_array(np.ones((1, 1))), gradient, schedule, modulation
        )
        reference.grad = torch.tensor(context[:, :, None] * gradient[:, None]).double()
        optimiser.step()
        np.testing.assert_allclose(modulation - 1, context @ reference.detach().numpy()[0], atol=3 * RATE)
        deferred_fractions.append(np.mean(deferred[0, deferral.MEAN_DECAY] > 0))
    assert np.mean(deferred_fractions) > 0.5

    numpy_state = deferral.apply_deferred_steps(state, deferred, context, schedule[0, 1])
    ops.flush_deferred_steps(state, deferred, context, schedule[0, 1])
    for kernel_array, numpy_array in zip(state, numpy_state, strict=True):
        np.testing.assert_allclose(
            kernel_array, numpy_array, rtol=1e-4, atol=1e-6 * np.abs(kernel_array).max()
        )
    expected, averages = reference.detach().numpy(), optimiser.state[reference]
    assert np.linalg.norm(state.weights - expected) < 0.002 * np.linalg.norm(expected - initial)
    assert np.all(np.abs(state.mean - averages["exp_avg"].numpy()) < 1e-5 * (state.square**0.5 + 1e-8))
    np.testing.assert_allclose(state.square, averages["exp_avg_sq"], rtol=1e-3, atol=1e-30)


@pytest.mark.parametrize("device", ["torch", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_gpu_applies_deferred_steps_of_saved_agent(device, tmp_path, monkeypatch):
    def run_trials(agent, step, trial_count):
        image, _ = env.reset(seed=0, options={"step": step})
        for _ in range(trial_count):
            image, reward, done, _, _ = env.step(agent.act(image))
            agent.observe(agents.Feedback(reward, image, done))
        return WiNN.of(agent).attention.detach().numpy()

    env = gym.make("wcst_env:WCST3DShapes-v0")
    agent = agents.make("winn", env)
    saved_attention = run_trials(agent, 0, 150)
    deferred_norm = np.linalg.norm(saved_attention - agent.batch_agent.backend.attention.weights[0])
    agents.save(agent, tmp_path / "agent")
    if device == "torch":
        monkeypatch.setattr("agents.winn.backends.kernels.make_ops", TorchOps)
    loaded = agents.load(tmp_path / "agent", env, "cuda" if device == "cuda" else "cpu")
    assert np.linalg.norm(run_trials(loaded, 150, 5) - run_trials(agent, 150, 5)) < 0.02 * deferred_norm
