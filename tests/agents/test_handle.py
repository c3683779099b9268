"""Reading and changing the context and the weights of an agent from `agents.make`."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch

import agents
from agents.storage import state
from agents.winn.model import WiNN
from tests.agents.rollouts import run_steps, start_episode
from wcst_env import InputError

RESERVOIRS = ["esn-gain", "esn-rls", "esn-frozen", "esn-family(spacing=40)"]
CONTEXT_AGENTS = ["winn", "winn(kernels=False)", "winn-reset", "winn-rnn-fw", "winn-recall", *RESERVOIRS]
WEIGHT_AGENTS = [*CONTEXT_AGENTS, "cnn-readout", "cnn-finetune", "hmm", "ppo", "recurrent-ppo"]
BLOCK_LENGTH = 20


def make_env(name):
    if name in RESERVOIRS:
        return gym.make("trajectory_env:TriangleTrajectory-v0", nudging=200, fade=10, closed=100)
    return gym.make("wcst_env:WCST3DShapes-v0", block_length=BLOCK_LENGTH)


def start_agent(name, step_count=0, device="cpu", **settings):
    """Return the agent `name`, its environment and the next observation, after `step_count` steps."""
    env = make_env(name)
    agent = agents.make(name, env, device=device, **settings)
    return agent, env, run_steps(agent, env, start_episode(agent, env), step_count).next_observation


def copy_agent_state(agent):
    return state.copy_state(state.select_run(agent.batch_agent.state(), 0, 1))


def randomise_weights(agent):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.1, values.shape) for name, values in agent.get_weights().items()}
    agent.set_weights(weights)
    return {name: values.astype(np.float32) for name, values in weights.items()}


@pytest.mark.parametrize("name", WEIGHT_AGENTS)
def test_setting_the_values_returned_by_getters_changes_nothing(name):
    agent, env, observation = start_agent(name)
    actions = []
    for _ in range(BLOCK_LENGTH + 5):
        agent.set_weights(agent.get_weights())
        if name in CONTEXT_AGENTS:
            agent.set_context(agent.get_context())
        (action,), _, observation = run_steps(agent, env, observation, 1)
        actions.append(action)
    reference, env, observation = start_agent(name)
    np.testing.assert_array_equal(actions, run_steps(reference, env, observation, len(actions)).actions)
    np.testing.assert_equal(copy_agent_state(agent), copy_agent_state(reference))


@pytest.mark.parametrize("name", WEIGHT_AGENTS)
def test_set_weights_changes_actions_and_persists_after_loading(name, tmp_path):
    agent, env, observation = start_agent(name, 190 if name in RESERVOIRS else 15)
    initial_weights = agents.make(name, env).get_weights()
    intact, copied = deepcopy(agent), deepcopy(agent)
    expected = randomise_weights(agent)
    randomise_weights(copied)
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env)
    np.testing.assert_equal(loaded.get_weights(), expected)
    np.testing.assert_equal(agents.make(name, env).get_weights(), initial_weights)

    def run_copy(candidate):
        return run_steps(candidate, deepcopy(env), observation, 25).actions

    actions = run_copy(agent)
    assert not np.array_equal(actions, run_copy(intact))
    for duplicate in (loaded, copied):
        np.testing.assert_array_equal(run_copy(duplicate), actions)
        np.testing.assert_equal(duplicate.get_weights(), agent.get_weights())


@pytest.mark.parametrize("name", ["winn", "cnn-finetune", "hmm", "recurrent-ppo", "esn-gain"])
def test_set_weights_on_gpu_is_read_back(name, gpu):
    agent, env, observation = start_agent(name, 2, gpu)
    expected = randomise_weights(agent)
    np.testing.assert_equal(agent.get_weights(), expected)
    if name in CONTEXT_AGENTS:
        agent.set_context(np.ones_like(agent.get_context()))
        assert (agent.get_context() == 1).all()
    assert len(run_steps(agent, env, observation, 2).actions) == 2


def test_layer_lesion_changes_answers_equally_on_kernels_and_autograd():
    def run_lesioned(kernels, layers):
        agent, env, observation = start_agent("winn", 15, kernels=kernels, slow_rate=0)
        weights = agent.get_weights()
        for layer in layers:
            weights["attention"][:, agent.get_attention_columns(layer)] = 0
        agent.set_weights(weights)
        return run_steps(agent, env, observation, 30).actions.tolist()

    assert run_lesioned(True, [0, 1]) == run_lesioned(False, [0, 1]) != run_lesioned(True, [])


@pytest.mark.parametrize("settings", [{}, {"modulation": "channel", "modulated_layers": [0, 2]}])
def test_attention_columns_address_the_modulation_of_one_channel(settings):
    agent, _, image = start_agent("winn", pretraining="untrained", **settings)
    attention = np.zeros_like(agent.get_weights()["attention"])
    attention[0, agent.get_attention_columns(2)[5]] = 1
    agent.set_weights({"attention": attention})
    *early_layers, last_layer = WiNN.of(agent).activity(image[None], torch.ones(32))
    assert all((layer.modulation == 1).all() for layer in early_layers)
    expected = torch.ones(1, 64, 4, 4)
    expected[:, 5] = 2
    assert torch.equal(last_layer.modulation, expected)
    with pytest.raises(InputError, match="layer"):
        agent.get_attention_columns(3)


@pytest.mark.parametrize("name", ["winn-reset", "winn-reset(kernels=False)"])
def test_context_set_at_a_cued_switch_is_not_overwritten(name):
    agent, _, image = start_agent(name, BLOCK_LENGTH)
    final_context = agent.diagnostics()["context"]
    assert final_context.any()
    assert not agent.get_context().any()
    context = np.linspace(-1, 1, 32, dtype=np.float32)
    agent.set_context(context)
    np.testing.assert_array_equal(agent.diagnostics()["context"], final_context)
    agent.act(image)
    expected = WiNN.of(agent)(image[None], context).item()
    assert agent.batch_agent.backend.logits[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", RESERVOIRS)
def test_gains_set_before_the_first_step_are_used_after_loading(name, tmp_path):
    agent, env, observation = start_agent(name)
    gains = agent.get_context() + 0.01
    agent.set_context(gains)
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env)
    assert not np.array_equal(loaded.act(observation), agents.make(name, env).act(observation))
    np.testing.assert_array_equal(loaded.diagnostics()["gains"], gains)


def test_recall_sets_only_the_context_of_a_library_entry():
    agent, env, observation = start_agent("winn-recall")
    with pytest.raises(InputError, match="no context to set now"):
        agent.set_context(np.ones(32))
    observation = run_steps(agent, env, observation, BLOCK_LENGTH).next_observation
    agent.set_context(np.ones(32))
    assert (agent.get_context() == 1).all()


def test_copies_change_the_agent_only_when_set():
    agent, _, _ = start_agent("winn", 3)
    expected = copy_agent_state(agent)
    model = WiNN.of(agent)
    model.attention.data.zero_()
    for array in (agent.get_context(), agent.diagnostics()["context"], *agent.get_weights().values()):
        array[:] = 7
    np.testing.assert_equal(copy_agent_state(agent), expected)
    agent.set_weights(model.slow_weights())
    assert not agent.get_weights()["attention"].any()


def test_finetune_weights_have_the_names_and_layout_of_the_model():
    parameters = dict(WiNN.pretrained().stages.named_parameters("stages"))
    weights = start_agent("cnn-finetune")[0].get_weights()
    del weights["readout"]
    np.testing.assert_equal(weights, {name: values.numpy() for name, values in parameters.items()})


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("set_context", np.zeros(31), r"shape \(32,\), not \(31,\)"),
        ("set_context", 0, r"shape \(32,\), not \(\)"),
        ("set_context", np.full(32, np.nan), "must be finite"),
        ("set_context", np.full(32, 1e300), "must be finite"),
        ("set_context", ["a"] * 32, "must be an array or a tensor"),
        ("set_weights", {"atention": 0}, "'atention' is unknown.*attention, readout"),
        ("set_weights", {"attention": np.zeros(7168)}, r"shape \(32, 7168\), not \(7168,\)"),
        ("set_weights", {"readout": np.full(1025, np.nan)}, "must be finite"),
        ("set_weights", np.zeros(3), "takes a dict"),
        ("set_weights", {"readout": np.zeros(1025), "stages.0.kernel": 0}, "'stages.0.kernel' is .* frozen"),
    ],
)
def test_invalid_values_are_rejected_without_any_change(method, argument, message):
    agent, _, _ = start_agent("winn", 2)
    expected = copy_agent_state(agent)
    with pytest.raises(InputError, match=message):
        getattr(agent, method)(argument)
    np.testing.assert_equal(copy_agent_state(agent), expected)


def test_autograd_accepts_reversed_views():
    agent, _, _ = start_agent("winn(kernels=False)")
    readout, context = agent.get_weights()["readout"][::-1], np.arange(32, dtype=np.float32)[::-1]
    agent.set_weights({"readout": readout})
    agent.set_context(context)
    np.testing.assert_equal([agent.get_weights()["readout"], agent.get_context()], [readout, context])


def test_setters_are_rejected_between_act_and_observe():
    agent, _, image = start_agent("winn")
    agent.act(image)
    with pytest.raises(InputError, match=r"set_context was called between act\(\) and observe"):
        agent.set_context(np.ones(32))
    with pytest.raises(InputError, match=r"set_weights was called between act\(\) and observe"):
        agent.set_weights({"readout": np.zeros(1025)})


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get_context", (), "random has no context"),
        ("set_context", ([0],), "random has no context"),
        ("get_weights", (), "random has no weights"),
        ("set_weights", ({},), "random has no weights"),
        ("get_attention_columns", (0,), "random has no attention weights"),
    ],
)
def test_agent_without_the_feature_raises_input_error(method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(start_agent("random")[0], method)(*arguments)


def test_not_implemented_error_inside_an_implemented_method_propagates(monkeypatch):
    def get_context(run):
        raise NotImplementedError("unsupported operation")

    agent, _, _ = start_agent("random")
    monkeypatch.setattr(agent.batch_agent, "get_context", get_context)
    with pytest.raises(NotImplementedError, match="unsupported operation"):
        agent.get_context()


def test_user_batch_agent_receives_tensors_through_the_same_interface():
    class Biased(agents.BatchAgent):
        def __init__(self, batch, settings):
            self.biases = torch.zeros(len(batch), 1)

        def act(self, images):
            return self.biases[:, 0] > 0

        observe = print

        def get_weights(self, run):
            return {"bias": self.biases[run]}

        def set_weights(self, run, weights):
            self.biases[run].copy_(weights["bias"])

    agent, _, image = start_agent(Biased)
    agent.set_weights({"bias": [1]})
    assert agent.act(image) == 1
