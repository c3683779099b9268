"""The seed that users' code receives is unrelated to the task's random streams."""

import gymnasium as gym
import numpy as np
import pytest

import agents
from agents.spec import derive_user_seed
from agents.storage import tensor_files

ENV_ID = "wcst_env:WCST3DShapes-v0"


class SeedRecorder:
    """An agent that stores its seed."""

    def __init__(self, observation_space, action_space, seed):
        self.seed = seed

    act = observe = print


class Projection(agents.BatchAgent):
    """An agent whose frozen weights are derived from its seed, and so are not in its state."""

    tensors = uses_gpu = False

    def __init__(self, batch, settings):
        self.frozen = np.random.default_rng(batch.seeds[0]).random(3)
        self.count = np.zeros(1)

    act = observe = print

    def state(self):
        return {"count": self.count}


class MemoryRecorder:
    """A memory that appends the seed of each instance to `seeds`."""

    seeds = ()

    def __init__(self, context_size, seed):
        MemoryRecorder.seeds += (seed,)

    def predict(self, context):
        return context

    def state(self):
        return {}


def read_rule_order(env, seed):
    rules = [env.reset(seed=seed)[1]["rule"]]
    return rules + [env.step(0)[4]["rule"] for _ in range(11)]


def test_child_generator_of_the_agent_seed_differs_from_the_hidden_order():
    env = gym.make(ENV_ID, order="fixed", block_length=1, observation="factors")
    for run_seed in range(20):
        agent_seed = agents.make(SeedRecorder, env, seed=run_seed).seed
        from_run_seed, from_agent_seed = (
            np.random.default_rng(seed).spawn(1)[0].permutation(12).tolist()
            for seed in (run_seed, agent_seed)
        )
        assert from_run_seed == read_rule_order(env, run_seed) != from_agent_seed


def test_derived_seeds_are_pinned_and_fit_31_bits():
    seeds = [derive_user_seed(seed) for seed in range(1000)]
    assert seeds[:2] == [1909725981, 1663644061]
    assert len(set(seeds)) == 1000
    assert min(seeds) >= 1000
    assert max(seeds) < 2**31


def test_user_memory_receives_the_derived_seed_also_after_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(MemoryRecorder, "seeds", ())
    env = gym.make(ENV_ID)
    agents.save(agents.make("winn-rnn-fw", env, seed=4, memory=MemoryRecorder), tmp_path / "agent")
    agents.load(tmp_path / "agent", env, memory=MemoryRecorder)
    assert MemoryRecorder.seeds == (derive_user_seed(4),) * 2


@pytest.mark.parametrize("from_release", [False, True])
def test_loaded_user_agent_is_built_with_its_original_seed(from_release, tmp_path):
    env, path = gym.make(ENV_ID, observation="factors"), tmp_path / "agent"
    agents.save(agents.make(Projection, env, seed=4), path)
    if from_release:  # version 0.6.0 passed on the run's seed, and stored that
        arrays, metadata = tensor_files.read_file(path, "saved agent")
        del metadata["part_seeds"]
        tensor_files.write_file(path, "saved agent", arrays, metadata | {"seed": 4})
    expected = np.random.default_rng(4 if from_release else derive_user_seed(4)).random(3)
    np.testing.assert_array_equal(agents.load(path, env, agent=Projection).batch_agent.frozen, expected)
