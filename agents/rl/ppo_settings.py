"""The settings of `ppo`, and their tuned values for each task."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from wcst_env.common.fields import Between, Probability, ValidatedDataclass

_Weight = Annotated[float, Between(0, 1_000)]

# In card sorting, a policy that has saturated on the old rule never samples the other action. The entropy
# bonus and weight decay prevent saturation, and without momentum the updates reverse at once after a switch.
IMAGE_DEFAULTS = {
    "learning_rate": 6e-4,
    "n_steps": 32,
    "n_epochs": 4,
    "gamma": 0.0,
    "clip_range": 0.7,
    "ent_coef": 0.08,
    "vf_coef": 0.05,
    "weight_decay": 1.0,
    "momentum": 0.0,
}
VECTOR_DEFAULTS = {
    "learning_rate": 3e-3,
    "n_steps": 60,
    "n_epochs": 10,
    "gamma": 0.0,
    "clip_range": 0.2,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "weight_decay": 0.0,
    "momentum": 0.9,
}


@dataclass(frozen=True)
class PPOSettings(ValidatedDataclass):
    """The settings of `ppo`, under stable-baselines3's names. None means the value tuned for the task."""

    learning_rate: _Weight | None = None
    n_steps: Annotated[int, Between(2, 16_384)] | None = None
    """The number of trials in a rollout, which is also the minibatch."""
    n_epochs: Annotated[int, Between(1, 16_384)] | None = None
    gamma: Probability | None = None
    clip_range: _Weight | None = None
    ent_coef: _Weight | None = None
    vf_coef: _Weight | None = None
    weight_decay: _Weight | None = None
    """The weight decay of AdamW."""
    momentum: Annotated[float, Between(0, 0.9999)] | None = None
    """The first beta of AdamW."""

    def get_overrides(self) -> dict[str, Any]:
        """Return the settings that are not None."""
        return {name: value for name, value in asdict(self).items() if value is not None}
