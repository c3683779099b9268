"""The cache key and the random state of `agents.train_once`."""

import os
import random
import sys
from dataclasses import dataclass

import numpy as np
import torch

import agents
from agents.storage.user_training import use_directory


def draw_global_numbers():
    return {"numbers": [random.random(), np.random.rand()]}  # noqa: NPY002


def seed_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def test_train_once_isolates_global_generators_without_torch(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    results = []
    for seed in (1, 2):
        seed_global_generators(seed)
        expected = draw_global_numbers()
        seed_global_generators(seed)
        results.append(agents.train_once(draw_global_numbers)["numbers"].tolist())
        assert draw_global_numbers() == expected
    assert results[0] == results[1]


@dataclass
class Adam:
    rate: float = 0.1


@dataclass
class Momentum:
    rate: float = 0.1


def test_train_once_distinguishes_dataclasses_with_equal_fields(tmp_path):
    def train(optimiser):
        return {"is_adam": isinstance(optimiser, Adam)}

    with use_directory(tmp_path):
        assert [agents.train_once(train, cls())["is_adam"] for cls in (Adam, Momentum)] == [True, False]


def test_train_once_caches_by_function_and_arguments(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("agents.storage.user_training._command_directory", tmp_path)

    def train_weights(size):
        print(size)
        return torch.nn.Linear(size, 1).state_dict()

    generator_state = torch.get_rng_state()
    first, second = agents.train_once(train_weights, size=2), agents.train_once(train_weights, size=2)
    assert torch.equal(first["weight"], second["weight"])
    assert torch.equal(generator_state, torch.get_rng_state())
    agents.train_once(train_weights, size=3)
    assert capsys.readouterr().out.split() == ["2", "3"]
    assert [agents.train_once(lambda n=n: {"n": n})["n"] for n in (1, 2)] == [1, 2]


def test_train_once_outside_command_reads_current_data(tmp_path):
    def train_weights(directory):
        return {"file_count": len(os.listdir(directory))}  # noqa: PTH208

    for file_count in (1, 2):
        (tmp_path / str(file_count)).touch()
        assert agents.train_once(train_weights, tmp_path)["file_count"] == file_count
