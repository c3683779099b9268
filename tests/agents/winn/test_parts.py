"""WiNN with other models, backbones, optimisers, memories and detectors, built in or the user's."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import agents
from agents.winn import backbones
from agents.winn.model import WiNN
from agents.winn.pretraining import attention
from agents.winn.pretraining.options import AttentionTraining
from wcst_env import InputError

ENV_ID, RULES = "wcst_env:WCST3DShapes-v0", ["red wall", "blue floor"]


def run_episode(name, env=None, **settings):
    """Return each trial's reward, loss, context step count and context, and the agent."""
    env = env or gym.make(ENV_ID, order="fixed", sequences=2, block_length=15)
    agent, (image, _), rows, done = agents.make(name, env, **settings), env.reset(seed=0), [], False
    while not done:
        image, reward, done, _, info = env.step(agent.act(image))
        agent.observe(agents.Feedback(reward, image, done, {key: info[key] for key in agent.privileges}))
        rows.append([reward, *(agent.diagnostics()[key] for key in ("loss", "context_updates", "context"))])
    return rows, agent


class ZeroMemory:
    def __init__(self, context_size, seed):
        self.size = context_size

    def predict(self, context):
        return torch.zeros(self.size)


class SilentDetector:
    def __call__(self, loss):
        return False


class AdditiveModel(WiNN):
    """Adds the attention term, scaled by an additional slow weight."""

    factor = 1

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.strength = nn.Parameter(torch.ones(()))

    def modulate(self, features, attention):
        return features + self.factor * self.strength * attention


class NoisyModel(WiNN):
    def __init__(self, *arguments, deviation=0.1):
        super().__init__(*arguments)
        self.deviation = deviation

    def modulate(self, features, attention):
        return super().modulate(features, attention) + self.deviation * torch.randn_like(features)


def make_flat_stages():
    return [nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(192, 256), nn.LayerNorm(256), nn.ReLU())]


def test_user_parts_reproduce_builtin_variants():
    (zero, agent), (reset, _) = run_episode("winn-rnn-fw", memory=ZeroMemory), run_episode("winn-reset")
    np.testing.assert_equal(zero, reset)
    assert agent.batch_agent.notes() == {"WiNN computed by": "kernels"}
    winn = run_episode("winn")[0]
    np.testing.assert_equal(run_episode("winn-rnn-fw-detect", detector=SilentDetector)[0], winn)
    assert not np.array_equal(winn[-1][-1], reset[-1][-1])


def test_only_cue_detector_needs_privilege():
    env = gym.make(ENV_ID)
    assert agents.make("winn-reset", env, detector=SilentDetector).privileges == ()
    assert agents.make("winn", env, detector="Cue", memory="zero").privileges == ("switched",)


@pytest.mark.parametrize(
    "settings",
    [
        {"modulation": "channel"},
        pytest.param({"modulated_layers": [-1]}, marks=pytest.mark.slow),
        pytest.param({"model": AdditiveModel}, marks=pytest.mark.slow),
        pytest.param({"backbone": make_flat_stages}, marks=pytest.mark.slow),
        pytest.param({"context_optimiser": "adam"}, marks=pytest.mark.slow),
        {"context_optimiser": "momentum"},
        {"context_optimiser": "torch.optim:LBFGS", "context_rate": 0.05},
    ],
    ids=lambda settings: " ".join(getattr(value, "__name__", str(value)) for value in settings.values()),
)
def test_modified_winn_learns_after_on_demand_pretraining(settings):
    env = gym.make(ENV_ID, rules=RULES, order="fixed", sequences=2, block_length=60)
    rows, agent = run_episode("winn-reset", env, pretraining_steps=150, **settings)
    assert np.reshape([row[0] for row in rows], (4, 60))[:, 30:].mean() > 0.9
    assert agent.batch_agent.notes() == {"WiNN computed by": "autograd"}


def test_adam_context_step_is_sign_of_sgd_step():
    def get_first_context(name):
        rows, _ = run_episode(
            "winn", gym.make(ENV_ID, sequences=1, block_length=1), context_optimiser=name, max_context_steps=1
        )
        return next(row[3] for row in rows if row[2])

    np.testing.assert_allclose(get_first_context("adam"), 0.01 * np.sign(get_first_context("sgd")), rtol=1e-3)


def test_model_noise_is_seeded_and_survives_saving_and_copying(tmp_path):
    env, before = gym.make(ENV_ID, rules=RULES, sequences=1, block_length=6), torch.get_rng_state()
    model = functools.partial(NoisyModel, deviation=0.3)
    (first, agent), (repeated, _), (other, _) = (
        run_episode("winn", env, model=model, pretraining_steps=10, max_context_steps=3, seed=seed)
        for seed in (0, 0, 1)
    )
    np.testing.assert_equal(first, repeated)
    assert first[0][1] != other[0][1]
    assert torch.equal(before, torch.get_rng_state())

    agents.save(agent, tmp_path / "agent")
    copies, image = [agents.load(tmp_path / "agent", env, model=model), agent], env.reset(seed=1)[0]
    for agent_copy in copies:
        agent_copy.act(image)
    copies.append(copy.deepcopy(agent))
    for agent_copy in copies:
        agent_copy.observe(agents.Feedback(0.0, image, False))
    assert len({agent_copy.diagnostics()["context"].tobytes() for agent_copy in copies}) == 1


def test_recall_on_autograd_matches_kernels():
    env = gym.make(ENV_ID, order=RULES, sequences=1, block_length=30)
    kernels, autograd = (
        run_episode("winn-recall", env, kernels=value, capacity=3)[0] for value in (True, False)
    )
    assert [row[0] for row in kernels] == [row[0] for row in autograd]
    np.testing.assert_allclose(kernels[-1][3], autograd[-1][3], atol=1e-2)


def test_weights_file_is_rejected_for_model_with_other_outputs(tmp_path):
    path = tmp_path / "weights"
    training = AttentionTraining(out=path, rules=RULES, context_size=5, steps=10, model=AdditiveModel)
    expected = attention.pretrain_attention(training)["strength"]
    settings = {"weights": path, "pretraining_rules": RULES, "context_size": 5}
    assert AdditiveModel.pretrained(**settings).strength.item() == expected != 1

    redefined_class = type("AdditiveModel", (AdditiveModel,), {"factor": 2})
    with pytest.raises(InputError, match="computed other logits"):
        redefined_class.pretrained(**settings)
    with pytest.raises(InputError, match=r"model.*AdditiveModel.*WiNN"):
        WiNN.pretrained(**settings)


def test_load_requires_user_code_as_argument(tmp_path):
    env = gym.make(ENV_ID, sequences=1, block_length=2)
    agent = run_episode("winn", env, model=AdditiveModel, pretraining="untrained", max_context_steps=2)[1]
    agents.save(agent, tmp_path / "agent")
    with pytest.raises(InputError, match=r"saved with model='.*:AdditiveModel'"):
        agents.load(tmp_path / "agent", env)
    with pytest.raises(InputError, match="exactly that"):
        agents.load(tmp_path / "agent", env, model=NoisyModel)
    assert (
        WiNN.of(agents.load(tmp_path / "agent", env, model=AdditiveModel)).strength
        == WiNN.of(agent).strength
        != 1
    )
    with pytest.raises(InputError, match=r"no state\(\)"):
        agents.save(agents.make("winn-rnn-fw", env, memory=ZeroMemory), tmp_path / "agent")


@pytest.mark.parametrize(
    "name", ["resnet18", pytest.param("vgg11", marks=pytest.mark.slow), "mobilenet_v3_small", "squeezenet1_1"]
)
def test_cut_returns_three_stages(name):
    network = torchvision.models.get_model(name)
    model = WiNN(backbones.cut(network))
    assert [round(np.log2(shape[1])) for shape in model.shapes] == [4, 3, 2]
    assert set(model.slow_weights()) == {"attention", "readout"}
    if name == "resnet18":
        assert [stage[-2] for stage in model.stages] == [
            network.layer1[-1],
            network.layer2[-1],
            network.layer3[-1],
        ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": SilentDetector}, r"must take \(context_size, seed\)"),
        ({"detector": ZeroMemory}, "needs no arguments"),
        ({"memory": type("Short", (ZeroMemory,), {"predict": lambda *_: [0]})}, "32 finite numbers"),
        ({"backbone": lambda: [nn.Linear(3, 3)]}, "Stage 0 of the backbone"),
        ({"backbone": lambda: None}, "returns a list of torch modules"),
        ({"backbone": lambda: backbones.cut(nn.Sequential(nn.Flatten()))}, "cannot be cut"),
        ({"context_optimiser": SilentDetector}, r"Optimiser\(parameters, lr=rate\)"),
    ],
)
def test_invalid_part_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        run_episode("winn-rnn-fw", **settings)
