"""The map memory and its two control tables, alone and inside WiNN."""

import copy
import shutil
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch

import agents
from agents.memory import pretrain_map
from agents.memory.map import EdgeTable, MapMemory, NodeTable
from agents.memory.pretrain_map import MapNetwork
from agents.memory.weights import load_map_weights
from evaluation.cli import main
from evaluation.studies import walks
from tests.agents.rollouts import run_episode, run_steps, start_episode
from wcst_env import DEFAULT_RULES, InputError, graphs

GRID = {"order": "grid", "grid": (2, 3), "block_length": 30, "sequences": 10}


def pretrain_map_file(path, steps):
    assert main(["pretrain", "map", "--out", str(path), "--grid", "2", "3", "--steps", str(steps)]) == 0
    return str(path)


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    """The path of a map for `GRID` after two training steps."""
    return pretrain_map_file(tmp_path_factory.mktemp("map") / "map.safetensors", 2)


def run_from_start(agent, env, step_count):
    return run_steps(agent, env, start_episode(agent, env), step_count)


def test_map_memory_matches_map_network():
    graph = graphs.make_grid(3, 4)
    rng = np.random.default_rng(0)
    network = MapNetwork(32, graph, torch.Generator().manual_seed(0))
    network.gate_logits.data[:] = torch.tensor([0.5, -2.0])
    (nodes,), (moves,) = graph.walks(1, 40, rng)
    contexts = rng.normal(0, 0.3, (len(graph), 32)).astype(np.float32)[nodes[:-1]]
    expected = network(torch.tensor(contexts[None]), torch.tensor(moves[None, 1:]))[0]
    memory = MapMemory(network.get_slow_weights())
    actual = [memory.predict(context, move) for context, move in zip(contexts, moves[1:], strict=True)]
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("table_class", "expected"), [(NodeTable, [0, 0, 1, 3, 2]), (EdgeTable, [0, 0, 0, 3, 2])]
)
def test_only_node_table_recalls_over_new_edge(table_class, expected):
    table = table_class(context_size=1, seed=0)
    table.begin(1)
    walk = [1, 2, 3, 1, 3, 2]  # each node's context is its number
    assert [table.predict(np.array([node]), next_node)[0] for node, next_node in pairwise(walk)] == expected


@pytest.mark.slow
def test_trained_map_recalls_over_new_edges():
    graph = graphs.make_grid(2, 3)
    weights = load_map_weights(graph, 32, steps=150)
    map_recall = walks.measure_recall(lambda: MapMemory(weights), graph, 0, 30)
    edge_recall = walks.measure_recall(lambda: EdgeTable(32, 0), graph, 0, 30)
    node_recall = walks.measure_recall(lambda: NodeTable(32, 0), graph, 0, 30)
    assert map_recall.new_edges > 0.9
    assert edge_recall.new_edges < 0.35
    assert edge_recall.taken_edges == node_recall.taken_edges == node_recall.new_edges == 1


@pytest.mark.slow
def test_map_halves_winn_errors_when_rules_repeat_across_nodes(tmp_path):
    env = gym.make("WCST3DShapes-v0", rules=["red wall", "green floor", "blue object"], **GRID)
    memory = pretrain_map_file(tmp_path / "map.safetensors", 150)
    map_agent = agents.make("winn-rnn-fw-map", env, memory=memory, pretraining_rules=DEFAULT_RULES)
    reset_agent = agents.make("winn-reset", env, pretraining_rules=DEFAULT_RULES)
    map_errors, reset_errors = (
        (1 - run_episode(agent, env).rewards[600:]).sum() for agent in (map_agent, reset_agent)
    )
    assert map_errors < 0.5 * reset_errors


def test_memory_receives_every_move_once():
    received = []

    class MoveRecorder:
        """A memory that appends its privileges to `received`."""

        privileges = ("move", "node")

        def __init__(self, context_size, seed):
            pass

        def begin(self, move, node):
            received.append((node, move))

        def predict(self, context, move, node):
            received.append((node, move))
            return context

    env = gym.make("WCST3DShapes-v0", rules=["cube", "sphere"], **GRID | {"block_length": 2})
    agent = agents.make("winn-rnn-fw", env, memory=MoveRecorder, pretraining="untrained", max_context_steps=1)
    run_from_start(agent, env, 40)
    infos = [env.reset(seed=0)[1], *(env.step(0)[4] for _ in range(39))]
    assert received == [(info["node"], info["move"]) for info in infos[::2]]


def test_loaded_map_agent_resumes_exactly(map_file, tmp_path):
    env = gym.make("WCST3DShapes-v0", **GRID)
    agent = agents.make("winn-rnn-fw-map", env, memory=map_file)
    assert agent.privileges == ("block", "move", "switched")
    observation = run_from_start(agent, env, 150).next_observation
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env)
    run_steps(agent, copy.deepcopy(env), observation, 100)
    run_steps(loaded, env, observation, 100)
    np.testing.assert_equal(loaded.diagnostics(), agent.diagnostics())


def test_map_rejects_missing_or_different_graph(map_file):
    with pytest.raises(InputError, match="needs a graph"):
        agents.make("winn-rnn-fw-map", gym.make("WCST3DShapes-v0"))
    with pytest.raises(InputError, match="is a map with the moves"):
        agents.make("winn-rnn-fw-map", gym.make("WCST3DShapes-v0", order="ring"), memory=map_file)


def test_saved_agent_embeds_weights_trained_on_demand(map_file, tmp_path, monkeypatch):
    env = gym.make("WCST3DShapes-v0", **GRID)
    path = tmp_path / "agent.safetensors"
    monkeypatch.setattr(pretrain_map, "train_map", lambda output_path, *_: shutil.copy(map_file, output_path))
    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "cache-1"))
    agent = agents.make("winn-rnn-fw-map", env)
    observation = run_from_start(agent, env, 150).next_observation
    agents.save(agent, path)

    monkeypatch.setattr(pretrain_map, "train_map", lambda *_: pytest.fail("load retrained the map."))
    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "cache-2"))
    agents.save(agents.load(path, env), path)
    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "cache-3"))
    loaded = agents.load(path, env)
    run_steps(agent, copy.deepcopy(env), observation, 100)
    run_steps(loaded, env, observation, 100)
    np.testing.assert_equal(loaded.diagnostics(), agent.diagnostics())
