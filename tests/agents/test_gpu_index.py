"""Agents on cuda:1 while the current device is cuda:0, on a simulated GPU and with mocks of torch.cuda."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch

import agents
from agents.kernels import torch_ops
from agents.kernels.ops import AdamState
from agents.storage import state
from tests.simulated_gpu import simulate_gpu


@pytest.mark.parametrize(
    "name",
    [
        *("winn", "winn(kernels=False)", "winn-recall(pretraining='untrained')", "hmm(examples=20)"),
        *("cnn-readout", "cnn-finetune", "recurrent-ppo", "ppo(n_steps=2)", "esn-gain(units=40)"),
    ],
)
def test_agent_uses_only_the_requested_gpu(name, tmp_path):
    env = gym.make("trajectory_env:TriangleTrajectory-v0" if "esn" in name else "wcst_env:WCST3DShapes-v0")
    observation = env.reset(seed=0)[0]
    with simulate_gpu("cuda:1"):
        agent = agents.make(name, env, device="cuda:1")
        for _ in range(4):
            observation, reward, done, _, _ = env.step(agent.act(observation))
            agent.observe(agents.Feedback(reward, observation, done))
        agents.save(agent, tmp_path / "agent")
        loaded = agents.load(tmp_path / "agent", env, "cuda:1")
        values = state.select_run(loaded.batch_agent.state(), 0, 1).values()
        assert {str(value.device) for value in values if getattr(value, "is_cuda", False)} == {"cuda:1"}
        agent.close()


@pytest.fixture
def device_stack(monkeypatch):
    """Mock torch.cuda's device selection. The last entry of the returned list is the current index."""
    indices = [0]

    @contextmanager
    def select_device(device):
        indices.append(torch.device(device).index)
        yield
        indices.pop()

    monkeypatch.setattr(torch.cuda, "device", select_device)
    monkeypatch.setattr(torch.cuda, "device_of", lambda tensor: select_device(tensor.device))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: indices[-1])
    return indices


def test_graph_is_captured_on_the_requested_gpu(device_stack, monkeypatch):
    captures = []

    def record_capture(graph, stream, capture_error_mode):
        captures.append((device_stack[-1], stream))
        return nullcontext()

    monkeypatch.setattr(torch_ops, "supports_triton", lambda device: False)
    monkeypatch.setattr(torch_ops, "_get_capture_stream", torch_ops._get_capture_stream.__wrapped__)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda, "Stream", lambda index: f"stream of {index}")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "graph", record_capture)
    for device in ("cuda:1", "cuda:0"):
        torch_ops.TorchOps(device).capture_step(lambda: None)
    assert captures == [(1, "stream of 1"), (0, "stream of 0")]


def test_triton_kernel_is_launched_on_the_gpu_of_its_arguments(device_stack, monkeypatch):
    pytest.importorskip("triton")
    from agents.kernels import triton_adam

    launch_devices = []
    monkeypatch.setattr(
        triton_adam, "_step_adam", {(1, 1): lambda *_: launch_devices.append(device_stack[-1])}
    )
    with simulate_gpu("cuda:1"):
        weights = torch.zeros(1, 1, 16, device="cuda:1")
        triton_adam.step_adam_outer(
            AdamState(weights, weights, weights), weights[0], weights[0], weights[0, :, :2]
        )
    assert launch_devices == [1]
