"""The built-in agents give the same results under any global torch settings, and leave those unchanged."""

import copy
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C
from torch import nn

import agents
from agents.backbone.small_cnn import SmallCNN
from agents.backbone.stages import build_stages
from agents.memory.pretrain import MemoryPretraining, pretrain_memory
from agents.memory.pretrain_map import MapPretraining, pretrain_map
from agents.rl.adapter import SB3Agent
from agents.rl.recurrent.recipe import RecurrentTraining
from agents.rl.recurrent.training import pretrain_recurrent
from agents.storage import state, tensor_files
from agents.torch_settings import use_exact_convolutions, use_torch_defaults
from agents.winn.model import WiNN
from agents.winn.pretraining.attention import pretrain_attention
from agents.winn.pretraining.options import AttentionTraining

RULES = ("red wall", "cube")
BACKENDS = torch.backends
PRECISION_OWNERS = (
    *(BACKENDS, BACKENDS.cuda.matmul, BACKENDS.cudnn, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn),
    *(BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv, BACKENDS.mkldnn.rnn),
)


def get_settings():
    """Return every setting under test. A legacy flag is None if reading it raises an error."""
    settings = [torch.get_default_dtype(), torch.get_default_device(), torch.is_autocast_enabled("cpu")]
    settings += [torch.is_grad_enabled(), torch.is_inference_mode_enabled(), BACKENDS.cudnn.deterministic]
    for get_flag in (torch.get_float32_matmul_precision, lambda: BACKENDS.cudnn.allow_tf32):
        try:
            settings.append(get_flag())
        except RuntimeError:
            settings.append(None)
    return settings + [owner.fp32_precision for owner in PRECISION_OWNERS]


@contextmanager
def set_attribute(owner, name, value):
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def set_matmul_precision(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"


@contextmanager
def set_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "tf32": partial(set_attribute, BACKENDS, "fp32_precision", "tf32"),
    "ieee": partial(set_attribute, BACKENDS, "fp32_precision", "ieee"),
    "ieee convolutions": partial(set_attribute, BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
    "allow_tf32": partial(set_attribute, BACKENDS.cudnn, "allow_tf32", False),
    "matmul precision": partial(set_matmul_precision, "medium"),
    "float64": partial(set_default_dtype, torch.float64),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": partial(torch.autocast, "cpu"),
    "default device": partial(torch.device, "meta"),
}


@contextmanager
def change_all_settings():
    with ExitStack() as stack:
        for name in ("matmul precision", "tf32", "float64", "inference_mode", "autocast", "default device"):
            stack.enter_context(SETTINGS[name]())
        expected = get_settings()
        yield
        assert get_settings() == expected


@pytest.mark.parametrize("name", SETTINGS)
def test_setting_is_reset_and_restored_after_an_error(name):
    defaults = get_settings()
    with SETTINGS[name]():
        changed = get_settings()
        assert changed != defaults
        with pytest.raises(KeyError), use_torch_defaults():
            assert get_settings() == defaults
            with use_exact_convolutions(), use_torch_defaults():
                assert not BACKENDS.cudnn.allow_tf32
                raise KeyError
        assert get_settings() == changed
    assert get_settings() == defaults


def test_inherited_precision_is_still_inherited_afterwards():
    with SETTINGS["tf32"]():
        with use_torch_defaults():
            pass
        BACKENDS.fp32_precision = "ieee"
        assert BACKENDS.cuda.matmul.fp32_precision == "ieee"


def test_settings_are_restored_when_the_last_thread_exits():
    entered, may_exit = threading.Event(), threading.Event()

    def enter_and_wait():
        with use_torch_defaults(), use_exact_convolutions():
            entered.set()
            may_exit.wait(60)

    with SETTINGS["float64"]():
        expected, thread = get_settings(), threading.Thread(target=enter_and_wait)
        with use_torch_defaults(), use_exact_convolutions():
            thread.start()
            entered.wait(60)
        during = torch.get_default_dtype(), BACKENDS.cudnn.allow_tf32
        may_exit.set()
        thread.join()
        assert during == (torch.float32, False)
        assert get_settings() == expected


class LinearMemory:
    def __init__(self, context_size, seed):
        self.weights = torch.eye(context_size, requires_grad=True)

    def predict(self, context):
        return torch.autograd.grad((self.weights @ torch.tensor(context)).square().sum(), self.weights)[0][0]

    def state(self):
        return {"matrix": self.weights}


def make_linear_stages():
    return [nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(192, 64), nn.ReLU())]


def run_trials(agent, env, observation, trial_count=3):
    """Run `trial_count` trials from `observation`, and return the last observation and the actions."""
    actions = []
    for _ in range(trial_count):
        actions.append(agent.act(observation))
        observation, reward, done, _, info = env.step(actions[-1])
        agent.observe(
            agents.Feedback(reward, observation, done, {key: info[key] for key in agent.privileges})
        )
    return observation, actions


def run_agent(name, code, device, path, context):
    """Make, save, load and copy an agent under `context`, with trials in between and then outside it."""
    if name.startswith("esn"):
        env = gym.make("trajectory_env:TriangleTrajectory-v0")
    else:
        env = gym.make("wcst_env:WCST3DShapes-v0", order=RULES, sequences=4, block_length=2)
    observation = env.reset(seed=0)[0]
    with context():
        agent = agents.make(name, env, device=device, **code)
        observation, first_actions = run_trials(agent, env, observation)
        agents.save(agent, path)
        agent = agents.load(path, env, device, **code)
        observation, loaded_actions = run_trials(agent, env, observation)
        agent = copy.deepcopy(agent)
    actions = first_actions + loaded_actions + run_trials(agent, env, observation)[1]
    return actions, state.copy_state(state.select_run(agent.batch_agent.state(), 0, 1))


def assert_agent_is_isolated(name, code, device, path):
    actual = run_agent(name, code, device, path, change_all_settings)
    np.testing.assert_equal(actual, run_agent(name, code, device, path, nullcontext))


UNTRAINED = "pretraining='untrained', max_context_steps=3"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        (f"winn({UNTRAINED}, modulation='channel')", {}),
        (f"winn({UNTRAINED}, context_optimiser='adam')", {"backbone": make_linear_stages}),
        (f"winn-rnn-fw({UNTRAINED})", {"memory": LinearMemory}),
        ("winn-recall(pretraining='untrained', kernels=False)", {}),
        ("ppo(n_steps=4)", {}),
    ],
)
def test_cpu_agent_ignores_settings(name, code, tmp_path):
    assert_agent_is_isolated(name, code, "cpu", tmp_path / "agent")


@pytest.mark.parametrize(
    "name",
    [
        *(f"winn({UNTRAINED})", "winn-recall(pretraining='untrained')", "hmm(examples=20)", "cnn-readout"),
        *("cnn-finetune(max_error_steps=3)", "recurrent-ppo(pretraining='untrained')", "esn-gain(units=40)"),
    ],
)
def test_gpu_agent_ignores_settings(gpu, name, tmp_path):
    assert_agent_is_isolated(name, {}, gpu, tmp_path / "agent")


class SmallA2C(SB3Agent):
    algorithm = A2C


def test_sb3_agent_ignores_settings():
    def train_policy():
        env = gym.make("trajectory_env:TriangleTrajectory-v0")
        agent = agents.make(SmallA2C, env, n_steps=2)
        run_trials(agent, env, env.reset(seed=0)[0], 6)
        agent.close()
        return agent.model.policy.state_dict()

    with change_all_settings():
        actual = train_policy()
    torch.testing.assert_close(actual, train_policy(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("pretrain", "make_options", "kind"),
    [
        (pretrain_attention, partial(AttentionTraining, rules=RULES, steps=10), "attention"),
        (pretrain_memory, partial(MemoryPretraining, hidden_size=8, steps=2), "sequence memory"),
        (pretrain_map, partial(MapPretraining, order="ring", steps=2), "sequence memory"),
        (
            pretrain_recurrent,
            partial(RecurrentTraining, rules=RULES, trials=256, streams=8, pool=100, components=8),
            "recurrent-ppo",
        ),
    ],
)
def test_pretraining_ignores_settings(pretrain, make_options, kind, tmp_path):
    with change_all_settings():
        pretrain(make_options(out=tmp_path / "actual"))
    pretrain(make_options(out=tmp_path / "expected"))
    np.testing.assert_equal(
        *(tensor_files.read_file(tmp_path / name, kind)[0] for name in ("actual", "expected"))
    )


PLUGIN = """
import torch
from torch import nn

torch.set_default_dtype(torch.{dtype})


def make_stages():
    return [nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(192, 64))]
"""


def test_settings_changed_by_importing_a_backbone_are_ignored(tmp_path):
    results = []
    for dtype in ("float32", "float64"):
        (path := tmp_path / f"stages_{dtype}.py").write_text(PLUGIN.format(dtype=dtype))
        with set_default_dtype(torch.float32):
            code = {"backbone": f"{path}:make_stages"}
            results.append(run_agent(f"winn({UNTRAINED})", code, "cpu", tmp_path / "agent", nullcontext))
            assert torch.get_default_dtype() == getattr(torch, dtype)
    np.testing.assert_equal(*results)


def test_pretrained_model_ignores_settings():
    with change_all_settings():
        model = WiNN.pretrained()
    torch.testing.assert_close(model.state_dict(), WiNN.pretrained().state_dict(), rtol=0, atol=0)
    assert not any(parameter.is_inference() for parameter in model.parameters())


def test_model_takes_dtype_of_its_stages():
    with SETTINGS["float64"]():
        assert WiNN(build_stages(SmallCNN.load())).attention.dtype == torch.float32
        assert WiNN(make_linear_stages()).attention.dtype == torch.float64


def test_features_ignore_settings(gpu):
    images = torch.tensor(np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8))
    for batch in (images, images.to(gpu)):
        with change_all_settings():
            actual = agents.features(batch)
        assert torch.equal(actual, agents.features(batch))


def test_kernel_agent_does_not_import_torch():
    code = (
        "import sys, gymnasium, agents; env = gymnasium.make('wcst_env:WCST3DShapes-v0');"
        "agents.make('winn-rnn-fw', env).act(env.reset(seed=0)[0]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
