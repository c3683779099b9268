"""Meta-training with sb3-contrib's RecurrentPPO."""

from dataclasses import asdict
from itertools import chain, islice
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from tqdm.auto import tqdm

from agents.backbone.frozen import FrozenBackbone
from agents.backbone.small_cnn import SmallCNN
from agents.generators import PrivateGenerators
from agents.rl.recurrent.policy import ACTOR_PREFIXES, KIND, project_features
from agents.rl.recurrent.recipe import RecurrentTraining, describe_training_data
from agents.rl.recurrent.training_env import MetaTrainingEnv
from agents.storage import tensor_files
from agents.storage.tensor_files import Arrays
from agents.torch_settings import use_torch_defaults
from wcst_env.datasets.samplers import sample_balanced_scenes
from wcst_env.datasets.sources import open_image_source, open_stimulus_set

ROLLOUT_LENGTH = 32
MINIBATCH_COUNT = 8
WHITENING_EXPONENT = 0.8
"""Principal components are divided by this power of their standard deviation.

It is below 1 because the low-variance components encode the object's shape, but also noise.
"""
_CHUNK_SIZE = 256
_PCA_CHUNK_COUNT = 64
"""The number of chunks of images on which the principal components are fitted."""


@use_torch_defaults()
def pretrain_recurrent(recipe: RecurrentTraining) -> Arrays:
    """Train the weights, write them to `recipe.out` and return them. The learner sees rewards, not labels."""
    rng = np.random.default_rng([recipe.seed, 5])
    backbone = SmallCNN.load(recipe.backbone)
    stimulus_set = open_stimulus_set(recipe.images, pretraining=True)
    rules = [stimulus_set.parse_rule(name) for name in recipe.rules]
    scenes = np.concatenate(
        [sample_balanced_scenes(stimulus_set, rule, recipe.pool // len(rules), rng) for rule in rules]
    )
    scenes = rng.permutation(scenes)
    # One thread, because sums split over threads round differently, and a seed must fix the weights.
    with threadpool_limits(1), PrivateGenerators(recipe.seed).use_streams():
        projection, features = _fit_projection(scenes, backbone, recipe)
        env = MetaTrainingEnv(features, np.stack([rule(scenes) for rule in rules]), recipe.streams, rng)
        model = build_model(env, recipe)
        _train_model(model, env, recipe.trials)
    parameters = model.policy.state_dict()
    weights = projection | {
        name: value.numpy() for name, value in parameters.items() if name.startswith(ACTOR_PREFIXES)
    }
    metadata = {name: value for name, value in asdict(recipe).items() if name != "out"}
    metadata |= describe_training_data(recipe.rules, recipe.images, backbone)
    tensor_files.write_file(recipe.out, KIND, weights, metadata)
    return weights


def _train_model(model: RecurrentPPO, env: MetaTrainingEnv, trial_count: int) -> None:
    with tqdm(total=trial_count, desc="Meta-training", unit_scale=True, leave=False, mininterval=1) as bar:

        def update_progress(*scopes: Any) -> bool:
            bar.set_postfix_str(f"reward {1 - env.error_rates.mean():.3f}", refresh=False)
            bar.update(env.num_envs)
            return True  # False would stop the training

        model.learn(trial_count, update_progress)


def _fit_projection(
    scenes: np.ndarray, backbone: SmallCNN, recipe: RecurrentTraining
) -> tuple[Arrays, np.ndarray]:
    """Return the projection's `mean` and `components`, and the projected features of all `scenes`."""
    image_source = open_image_source(recipe.images)
    network = FrozenBackbone(backbone)
    scene_chunks = np.split(scenes, range(_CHUNK_SIZE, len(scenes), _CHUNK_SIZE))
    feature_chunks = (
        network(image_source(chunk)) for chunk in tqdm(scene_chunks, desc="Features", leave=False)
    )
    sample = np.concatenate(list(islice(feature_chunks, _PCA_CHUNK_COUNT)))
    variances, directions = np.linalg.eigh(np.cov(sample.T))
    variances = variances[-recipe.components :].clip(1e-6)
    directions = directions.T[-recipe.components :]
    scales = variances ** (-WHITENING_EXPONENT / 2)
    scales /= np.sqrt(np.mean(scales**2 * variances))
    projection = {
        "mean": sample.mean(axis=0),
        "components": (scales[:, None] * directions).astype(np.float32),
    }
    features = [project_features(projection, chunk) for chunk in chain([sample], feature_chunks)]
    return projection, np.concatenate(features)


class EvidenceExtractor(BaseFeaturesExtractor):
    """The module that computes the LSTM's input, which `agents.rl.recurrent.policy` defines."""

    def __init__(self, observation_space: gym.spaces.Box, recipe: RecurrentTraining) -> None:
        super().__init__(observation_space, 2 * recipe.embedding + 2)
        self._sizes = [recipe.components, recipe.components, 1, 1]
        self.embed = nn.Sequential(
            nn.Linear(recipe.components, recipe.hidden), nn.ReLU(), nn.Linear(recipe.hidden, recipe.embedding)
        )

    def forward(self, observations: Tensor) -> Tensor:
        """Return [e[t], a r e[t-1], a, r] for `observations` from `MetaTrainingEnv`."""
        features, previous, action, reward = observations.split(self._sizes, dim=1)
        return torch.cat([self.embed(features), action * reward * self.embed(previous), action, reward], 1)


def build_model(env: MetaTrainingEnv, recipe: RecurrentTraining) -> RecurrentPPO:
    """Return an untrained `RecurrentPPO` on `env`, with the sizes and rates of `recipe`."""
    model = RecurrentPPO(
        "MlpLstmPolicy",
        env,
        learning_rate=lambda remaining: recipe.rate * float(np.clip(1.5 * remaining, 0.01, 1)),
        n_steps=ROLLOUT_LENGTH,
        batch_size=ROLLOUT_LENGTH * recipe.streams // MINIBATCH_COUNT,
        n_epochs=1,  # new trials cost less than a second pass over old ones
        gamma=0,  # both actions are equally informative, so an action's value is its immediate reward
        ent_coef=recipe.entropy,
        vf_coef=0.2,
        policy_kwargs={
            "features_extractor_class": EvidenceExtractor,
            "features_extractor_kwargs": {"recipe": recipe},
            "net_arch": [],
            "lstm_hidden_size": recipe.hidden,
            "shared_lstm": True,
            "enable_critic_lstm": False,
            "optimizer_class": torch.optim.AdamW,
            "optimizer_kwargs": {"betas": (0.9, 0.99), "weight_decay": 0.1, "fused": True},
        },
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    return model
