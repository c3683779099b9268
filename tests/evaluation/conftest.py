"""Fixtures that the tests of `evaluation` share."""

from pathlib import Path

import pandas as pd
import pytest

import agents
from tests.evaluation.in_process import use_in_process_workers

USER_AGENTS_SOURCE = """
import os, time
import numpy as np
from agents.spec import derive_user_seed

class Coin:
    def __init__(self, observation_space, action_space, seed, bias=0.5, delay=0.0):
        self.rng, self.bias = np.random.default_rng(seed), bias
        self.seed, self.trial_count = seed, 0
        time.sleep(delay)

    def act(self, observation):
        self.brightness = observation.mean()
        return int(self.rng.random() < self.bias)

    def observe(self, feedback):
        assert feedback.privileged == {} and type(feedback.reward) is float
        self.trial_count += 1

    def diagnostics(self):
        late = {"late": 1} if self.trial_count > 5 else {}
        return {"brightness": self.brightness, "context": [self.trial_count, 0]} | late

class Peeker(Coin):
    privileges = ("label",)
    def act(self, observation):
        self.brightness = 0
        return self.label
    def observe(self, feedback):
        (self.label,) = feedback.privileged.values()

class Raises(Coin):
    def act(self, observation):
        return 1 // (self.seed != derive_user_seed(0)) * super().act(observation)

class Invalid(Coin):
    def act(self, observation):
        return 2

class Crashes(Coin):
    def act(self, observation):
        os._exit(3)

class Unseeded(Coin):
    def act(self, observation):
        return super().act(observation) * np.random.randint(2)

class NoSeed:
    def __init__(self): ...
    act = observe = print
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A new working directory, in which mine.py holds the agents of `USER_AGENTS_SOURCE`."""
    (tmp_path / "mine.py").write_text(USER_AGENTS_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(agents, "__path__", agents.__path__.copy())
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return tmp_path


@pytest.fixture
def assert_same():
    """A function that asserts that two `Results` have the same runs, with identical logs."""

    def assert_logs_equal(actual, expected):
        assert len(actual.runs) == len(expected.runs) > 0
        for run in actual.runs:
            pd.testing.assert_frame_equal(run.log(), expected.log(**run.identity), check_exact=True)

    return assert_logs_equal


@pytest.fixture
def in_process():
    """Execute jobs and import user code in the test's process, instead of worker processes."""
    with use_in_process_workers():
        yield
