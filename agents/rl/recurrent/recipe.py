"""The options of `wcst pretrain recurrent-ppo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from agents.backbone.small_cnn import SmallCNN
from wcst_env import DEFAULT_RULES
from wcst_env.common.fields import Between, Probability, Rate, Seed, ValidatedDataclass
from wcst_env.common.files import validate_output_path
from wcst_env.common.validation import validate_integer
from wcst_env.datasets.sources import open_image_source, validate_pretraining_rules
from wcst_env.options import Rules

_Size = Annotated[int, Between(1, 4_096)]


@dataclass(frozen=True)
class RecurrentTraining(ValidatedDataclass):
    """Meta-train recurrent-ppo on switching rules, from rewards alone."""

    out: Annotated[Path, validate_output_path]
    """The safetensors file to write."""
    rules: Rules = DEFAULT_RULES
    images: str = "rendered"
    """The word rendered or download, or the path of 3dshapes.h5 or of your own images."""
    backbone: str = ""
    """A backbone file, instead of the shipped one."""
    seed: Seed = 0
    trials: Annotated[int, Between(1, 10**11)] = 6_000_000
    """The number of trials, over all streams."""
    streams: Annotated[int, Between(1, 16_384)] = 256
    """The number of parallel environments."""
    pool: int = 72_000
    """The number of training images, whose features are computed once."""
    components: _Size = 128
    """The number of principal components kept of the backbone's features."""
    embedding: _Size = 32
    """The size of an image's embedding."""
    hidden: _Size = 96
    """The LSTM's size."""
    rate: Probability = 4e-3
    """Adam's peak learning rate."""
    entropy: Rate = 0.6
    """The weight of the entropy bonus. With less, the policy saturates before it separates the rules."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("rules", tuple(sorted(set(validate_pretraining_rules(self.images, self.rules)))))
        validate_integer(self.components, "components", 1, SmallCNN.load(self.backbone).features)
        validate_integer(self.pool, "pool", 2 * max(self.components, len(self.rules)), 2_000_000)


def describe_training_data(rules: tuple[str, ...], images: str, backbone: SmallCNN) -> dict[str, Any]:
    """Return the metadata that identifies the `rules`, `images` and `backbone` of a weights file."""
    return {
        "rules": sorted(set(rules)),
        "images": open_image_source(images).fingerprint,
        "backbone": backbone.checksum,
    }
