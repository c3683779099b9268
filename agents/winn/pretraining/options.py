"""The options of the two pretraining commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Len

from agents.backbone import small_cnn
from agents.devices import Device
from agents.winn.recipes import RECIPES
from agents.winn.settings import NetworkSettings, SequenceCount, Steps
from wcst_env import DEFAULT_RULES
from wcst_env.common.errors import InputError
from wcst_env.common.fields import Between, Probability, Rate, Seed, ValidatedDataclass
from wcst_env.common.files import validate_output_path
from wcst_env.datasets.sources import validate_pretraining_rules
from wcst_env.options import Rules

_PerLayer = Annotated[tuple[Annotated[int, Between(1, 1024)], ...], Len(1, 32)]


@dataclass(frozen=True)
class BackboneTraining(ValidatedDataclass):
    """Pretrain a small CNN as WiNN's backbone."""

    out: Annotated[Path, validate_output_path]
    """The safetensors file to write."""
    data: Path | None = None
    """A MiniEcoset file or a directory of images to classify. Without it, ResNet-18 is distilled."""
    channels: _PerLayer = small_cnn.CHANNELS
    """The number of channels of each layer."""
    kernels: _PerLayer = small_cnn.KERNELS
    """The kernel size of each layer."""
    strides: _PerLayer = small_cnn.STRIDES
    """The stride of each layer."""
    pictures: Annotated[int, Between(2, 200_000)] = 12_000
    """The number of images to generate for the distillation."""
    steps: Steps = 1_500
    """The number of Adam steps."""
    batch: Annotated[int, Between(1, 10_000)] = 64
    """The number of images in each step."""
    rate: Probability = 4e-3
    """Adam's peak learning rate."""
    seed: Seed = 0
    device: Device = "cpu"


@dataclass(frozen=True, kw_only=True)
class AttentionTraining(NetworkSettings):
    """Pretrain WiNN's attention and readout."""

    out: Annotated[Path, validate_output_path]
    """The safetensors file to write."""
    rules: Rules = DEFAULT_RULES
    """The rules to learn."""
    images: str = "rendered"
    """Either rendered or download, or the path of 3dshapes.h5 or of your own images."""
    seed: Seed = 0
    sequences: SequenceCount = 0
    """If above 0, the learning routine does the pretraining, on this many shuffled sequences of the rules."""
    steps: Steps = RECIPES["thorough"].steps
    """The number of Adam steps on all rules at once."""
    images_per_rule: Annotated[int, Between(1, 10_000)] = 8
    """The number of images of each rule in each step."""
    rate: Rate = 6e-3
    """Adam's peak learning rate."""
    context_norm: Annotated[float, Between(0, 100)] = 1.0
    """The norm of each rule's context."""
    context_noise: Rate = RECIPES["thorough"].noise
    """The standard deviation of the noise that is added to each element of a context."""
    attention_sd: Rate = 0.03
    """The standard deviation of the attention weights at the start."""
    device: Device = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("rules", validate_pretraining_rules(self.images, self.rules))
        for name in ("steps", "images_per_rule", "rate", "context_norm", "context_noise"):
            if self.sequences and getattr(self, name) != getattr(AttentionTraining, name):
                raise InputError(
                    f"With sequences={self.sequences}, {name} has no effect on pretraining. "
                    "Remove one of the two."
                )
