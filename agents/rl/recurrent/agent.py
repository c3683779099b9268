"""The `recurrent-ppo` agent, its settings and the lookup of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from agents.arrays import copy_array, move_to_device
from agents.backbone.frozen import FrozenBackbone
from agents.backbone.small_cnn import SmallCNN
from agents.feedback import read_labels
from agents.interface import Batch, Feedback, SmallNetworkAgent, Task
from agents.kernels.loss import compute_probability
from agents.rl.recurrent.policy import KIND, PolicyState, make_initial_state, project_features, step_policy
from agents.rl.recurrent.recipe import RecurrentTraining, describe_training_data
from agents.storage import tensor_files, weight_cache
from agents.storage.tensor_files import Arrays, compute_checksum
from agents.torch_settings import isolate_agent
from agents.weight_editing import FixedWeightEdits
from wcst_env.common.errors import InputError
from wcst_env.common.fields import ValidatedDataclass
from wcst_env.common.tensors import convert_tensor
from wcst_env.options import OptionalRules


@dataclass(frozen=True)
class RecurrentSettings(ValidatedDataclass):
    """The settings of `recurrent-ppo`."""

    pretraining: Literal["pretrained", "untrained"] = "pretrained"
    """Whether it is meta-trained. Its weights are frozen, so an untrained agent has a constant action."""
    pretraining_rules: OptionalRules = ()
    """The rules to meta-train on, if they are not the environment's."""
    weights: str = ""
    """A file from `wcst pretrain recurrent-ppo`."""
    backbone: str = ""
    """A file from `wcst pretrain backbone`, instead of the shipped one."""


@isolate_agent
class RecurrentPPOAgent(SmallNetworkAgent):
    """`recurrent-ppo`, which has frozen weights and takes the more probable action."""

    Settings = RecurrentSettings
    cpu_batch = 16

    def __init__(self, batch: Batch, settings: RecurrentSettings) -> None:
        backbone = SmallCNN.load(settings.backbone)
        weights = _load_weights(batch.task, settings, backbone)
        self._device = batch.device
        self.uses_torch = batch.device != "cpu"
        self._weights = {name: move_to_device(array, batch.device) for name, array in weights.items()}
        self._edits = FixedWeightEdits(batch)
        self._backbone = FrozenBackbone(backbone, batch.device)
        self._checksums = {"backbone": backbone.checksum, "weights file": compute_checksum(weights)}
        self._state = make_initial_state(weights, len(batch), batch.device)
        self._actions = np.zeros(len(batch), np.int64)

    @classmethod
    def check(cls, batch: Batch, settings: RecurrentSettings) -> None:
        """Raise `InputError` if a file that `settings` names is unreadable or does not match the task."""
        backbone = SmallCNN.load(settings.backbone)
        if settings.weights:
            _load_weights(batch.task, settings, backbone)

    def act(self, observations: Any) -> np.ndarray:
        """Advance the LSTM by one image, and return each run's action with the larger logit."""
        self._actions = self._step_policy(self._state, observations).argmax(axis=1)
        return self._actions.copy()

    def predict_probability(self, observations: Any) -> np.ndarray:
        """Return the policy's probability of the action 1 for each card, each from a copy of the state."""
        logits = np.stack(
            [
                self._step_policy(PolicyState(*map(copy_array, self._state)), observations[:, card])
                for card in range(observations.shape[1])
            ],
            axis=1,
        )
        return compute_probability(logits[..., 1] - logits[..., 0])

    def observe(self, feedback: Feedback) -> None:
        """Store the policy's action and its reward as -1 or 1, and reset the runs in `feedback.done`."""
        self._state.previous_action[:, 0] = move_to_device(2 * self._actions - 1, self._device)
        if feedback.reward is None:
            self._state.previous_reward[:, 0] = 0
        else:
            reward_signs = np.where(self._actions == read_labels(feedback, self._actions), 1.0, -1.0)
            self._state.previous_reward[:, 0] = move_to_device(reward_signs, self._device)
        if feedback.done.any():
            for array in self._state:
                array[feedback.done] = 0

    def get_weights(self, run: int) -> Mapping[str, Any]:
        """Return the weights of the projection and the actor, not copies. All runs share them."""
        return self._weights

    def set_weights(self, run: int, weights: Mapping[str, np.ndarray]) -> None:
        self._edits.write_weights(self._weights, weights)

    def state(self) -> Mapping[str, Any]:
        """Return the arrays of `PolicyState`, the checksums of the frozen weights, and any edited weights."""
        return {
            "hidden": self._state.hidden,
            "cell": self._state.cell,
            "embedding": self._state.previous_embedding,
            "action": self._state.previous_action,
            "reward": self._state.previous_reward,
            **self._checksums,
            **self._edits.select_state(self._weights),
        }

    def _step_policy(self, state: PolicyState, images: Any) -> np.ndarray:
        """Update `state` with one image for each run, and return the logits of the actions: (runs, 2)."""
        features = self._backbone(move_to_device(images, self._device))
        return convert_tensor(step_policy(self._weights, state, project_features(self._weights, features)))


def _load_weights(task: Task, settings: RecurrentSettings, backbone: SmallCNN) -> Arrays:
    """Return the weights in the file `settings.weights`, or those for `task`, or zeros if untrained."""
    if settings.pretraining == "untrained":
        if settings.weights:
            raise InputError(
                "An untrained agent cannot start from a weights file. Remove pretraining or weights."
            )
        return _make_zero_weights(backbone.features)
    required_metadata = describe_training_data(task.rules, task.images, backbone)
    if settings.weights:
        return weight_cache.load_weights_file(settings.weights, KIND, required_metadata)[0]

    def train_weights(path: Path) -> None:
        from agents.rl.recurrent.training import pretrain_recurrent  # imports torch

        pretrain_recurrent(RecurrentTraining(path, task.rules, task.images, settings.backbone))

    return weight_cache.load_or_train_cached_weights(KIND, required_metadata, train_weights)[0]


def _make_zero_weights(feature_count: int) -> Arrays:
    """Return zeros in the shapes of the shipped weights, for a backbone with `feature_count` outputs."""
    shipped, _ = tensor_files.read_file(tensor_files.SHIPPED_DIRECTORY / f"{KIND}.safetensors", KIND)
    return {name: np.zeros_like(array) for name, array in shipped.items()} | {
        "mean": np.zeros(feature_count, np.float32),
        "components": np.zeros((len(shipped["components"]), feature_count), np.float32),
    }
