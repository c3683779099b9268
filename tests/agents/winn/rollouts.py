"""Helpers that run a batch of WiNN agents on a short task."""

import gymnasium as gym
import numpy as np

from agents import Feedback
from agents.interface import Batch, Task
from agents.winn.agent import WiNNAgent
from agents.winn.settings import PaperSettings

ENV_OPTIONS = {"order": ["red wall", "cube", "blue floor"], "block_length": 30}


class BatchRollout:
    """A `WiNNAgent` with its vector environment and its next input images."""

    def __init__(self, names, seeds, device="cpu", **settings):
        self.env = gym.make_vec("wcst_env:WCST3DShapes-v0", len(names), **ENV_OPTIONS)
        self.images = self.env.reset(seed=list(seeds))[0]
        batch = Batch(None, None, Task("wcst", rules=self.env.options.rules), names, seeds, device)
        self.agent = WiNNAgent(batch, PaperSettings(**settings))
        self.backend = self.agent.backend

    def run_trials(self, trial_count):
        """Return the logits (trials, runs) from which the agent answered."""
        logits = []
        for _ in range(trial_count):
            actions = self.agent.act(self.images)
            logits.append(self.backend.logits.copy())
            self.images, rewards, done, _, info = self.env.step(actions)
            self.agent.observe(Feedback(rewards, self.images, done, info))
        return np.array(logits)
