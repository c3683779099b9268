"""The baselines `cnn-readout` and `cnn-finetune`, with torch's optimisers as the oracle."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import agents
from agents import Feedback
from agents.baselines.cnn import Readout, ReadoutSettings
from agents.interface import Batch
from agents.winn.model import WiNN
from wcst_env import InputError

BASELINES = ["cnn-readout", "cnn-finetune"]


def sample_trials(count, **options):
    env = gym.make("WCST3DShapes-v0", **options)
    trials = [env.reset(seed=0), *(env.step(0)[::4] for _ in range(count - 1))]
    return env, [(image, info["label"]) for image, info in trials]


def run_trial(agent, image, label):
    is_correct = agent.act(image) == label
    agent.observe(Feedback(float(is_correct), image, False))
    return {"is_correct": is_correct} | agent.diagnostics()


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("limit", [2, 100])
def test_updates_match_torch_optimisers(name, limit):
    env, trials = sample_trials(16, block_length=4)
    agent = agents.make(name, env, error_rate=3e-4, slow_rate=1e-4, readout_range=0.03, max_error_steps=limit)
    network = WiNN.pretrained().load_slow_weights({"readout": agent.batch_agent.weights[0, :1025]})
    network.stages.requires_grad_(name == "cnn-finetune")
    parameters = [network.readout, *network.stages.parameters()]
    fast, slow = torch.optim.SGD(parameters, 3e-4), torch.optim.Adam(parameters, 1e-4)

    def backpropagate_loss(image, label):
        logit = network(image[None], torch.zeros(32))[0]
        loss = binary_cross_entropy_with_logits(logit, torch.tensor(float(label)))
        network.zero_grad()
        loss.backward()
        return loss.item(), (logit > 0) == label

    counts = []
    for image, label in trials:
        (loss, is_correct), updates = backpropagate_loss(image, label), 0
        while not is_correct and updates < limit:
            fast.step()
            is_correct, updates = backpropagate_loss(image, label)[1], updates + 1
        slow.step()
        diagnostics = run_trial(agent, image, label)
        assert diagnostics["loss"] == pytest.approx(loss, rel=2e-3)
        assert diagnostics["weight_updates"] == updates
        counts.append(updates)
    assert max(counts) >= 2


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_learns_two_consecutive_rules(name):
    env, trials = sample_trials(600, rules=("red wall", "blue floor"), block_length=300)
    agent = agents.make(name, env)
    is_correct = np.reshape([run_trial(agent, *trial)["is_correct"] for trial in trials], (2, 300))
    assert is_correct[:, 200:].mean(axis=1).min() > 0.9


@pytest.mark.parametrize("name", BASELINES)
def test_loaded_baseline_continues_exactly(name, tmp_path):
    env, trials = sample_trials(30, block_length=5)
    agent = agents.make(name, env, seed=4)
    for trial in trials[:15]:
        run_trial(agent, *trial)
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env)
    assert [run_trial(loaded, *trial) for trial in trials[15:]] == [
        run_trial(agent, *trial) for trial in trials[15:]
    ]


def test_run_is_independent_of_batch():
    def train_weights(seeds):
        env = gym.make_vec("WCST3DShapes-v0", len(seeds), block_length=5)
        batch = Batch(None, None, None, ("cnn-readout",) * len(seeds), seeds)
        agent, images = Readout(batch, ReadoutSettings()), env.reset(seed=list(seeds))[0]
        for _ in range(30):
            images, rewards, done, _, _ = env.step(agent.act(images))
            agent.observe(Feedback(rewards, images, done))
        return agent.weights

    assert np.array_equal(train_weights((0, 1, 2))[1], train_weights((1,))[0])


def test_negative_error_rate_is_rejected():
    with pytest.raises(InputError, match="error_rate"):
        agents.make("cnn-finetune", gym.make("WCST3DShapes-v0"), error_rate=-1)
