"""`agents.save` and `agents.load`."""

import gymnasium as gym
import numpy as np
import pytest

import agents
from wcst_env import InputError


class StackedState(agents.BatchAgent):
    """An agent whose `state` returns a copy of its weights."""

    tensors = uses_gpu = False

    def __init__(self, batch, settings):
        self.weights = [np.zeros(2) for _ in batch.seeds]

    act = observe = print

    def state(self):
        return {"weights": np.stack(self.weights)}


class StateRecorder(agents.BatchAgent):
    """An agent that stores the `saved_state` of its batch."""

    tensors = uses_gpu = False

    def __init__(self, batch, settings):
        self.saved_state = batch.saved_state
        self.count = np.zeros(1)

    act = observe = print

    def state(self):
        return {"count": self.count}


@pytest.fixture
def env():
    return gym.make("wcst_env:WCST3DShapes-v0", observation="factors")


def test_load_rejects_a_state_method_that_returns_copies(env, tmp_path):
    agent = agents.make(StackedState, env)
    agent.batch_agent.weights[0] += 1
    agents.save(agent, tmp_path / "agent")
    with pytest.raises(InputError, match="returns a copy of 'weights'"):
        agents.load(tmp_path / "agent", env, agent=StackedState)


def test_save_and_load_expand_the_home_directory(env, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    agents.save(agents.make("random", env), "~/a.safetensors")
    assert [path.name for path in tmp_path.rglob("*")] == ["home", "a.safetensors"]
    assert agents.load("~/a.safetensors", env).name == "random"


def test_constructor_receives_saved_state_only_when_loading(env, tmp_path):
    agent = agents.make(StateRecorder, env)
    assert agent.batch_agent.saved_state == {}
    agent.batch_agent.count += 3
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env, agent=StateRecorder)
    np.testing.assert_equal(loaded.batch_agent.saved_state, {"count": [3]})


def test_load_rejects_settings(env, tmp_path):
    agents.save(agents.make("random", env), tmp_path / "agent")
    with pytest.raises(InputError, match=r"settings that it was saved with.*slow_rate"):
        agents.load(tmp_path / "agent", env, slow_rate=0)
