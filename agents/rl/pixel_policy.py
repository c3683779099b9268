"""PPO's network for images: small, because it learns from one trial at a time."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class TileCNN(BaseFeaturesExtractor):
    """A feature extractor of a 4 x 4 convolution followed by a 2 x 2 convolution.

    Each has a stride equal to its kernel size, so it is computed as a linear map of tiles, twice as fast.
    """

    def __init__(self, observation_space: gym.spaces.Box) -> None:
        self._row_count = observation_space.shape[1] // 8
        super().__init__(observation_space, self._row_count * 4 * 32)
        # The attribute names are keys of saved agents.
        self.first = nn.Linear(3 * 4 * 4, 16)
        self.second = nn.Linear(2 * 2 * 16, 32)

    def forward(self, images: Tensor) -> Tensor:
        """Return 512 features for each card of `images` (n, 3, 32 * cards, 32), whose values are 0 to 255."""
        # Rows and columns each split into (output index, small tile within it, pixel within that).
        tiles = images.view(-1, 3, self._row_count, 2, 4, 4, 2, 4)
        tiles = tiles.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3 * 4 * 4)
        hidden = self.first(tiles / 127.5 - 1).relu().view(-1, 2 * 2 * 16)
        features = self.second(hidden).relu().view(-1, self.features_dim)
        return nn.functional.layer_norm(features, [self.features_dim])


class PixelPolicy(ActorCriticPolicy):
    """Two linear heads on `TileCNN`, for discrete actions.

    `forward` and `evaluate_actions` return the same values as in the base class. They omit its distribution
    objects and checks, which cost more than this network.
    """

    def __init__(self, *spaces_and_schedule: Any, **options: Any) -> None:
        options |= {"features_extractor_class": TileCNN, "net_arch": [], "normalize_images": False}
        super().__init__(*spaces_and_schedule, **options)
        self.init_weights(self.value_net, gain=0.01)  # otherwise its noise dominates the first advantages

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actions, values and log probabilities of the actions for the images `obs`."""
        values, log_probs = self._apply_heads(obs)
        actions = log_probs.argmax(1, keepdim=True) if deterministic else log_probs.exp().multinomial(1)
        return actions[:, 0], values, log_probs.gather(1, actions)[:, 0]

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, the log probabilities of `actions` and the entropies for the images `obs`."""
        values, log_probs = self._apply_heads(obs)
        return values, log_probs.gather(1, actions[:, None])[:, 0], -(log_probs.exp() * log_probs).sum(1)

    def _apply_heads(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features_extractor(images)
        return self.value_net(features), self.action_net(features).log_softmax(1)
