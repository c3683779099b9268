"""The settings of the WiNN agents."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from agents.interface import Pretraining
from agents.winn.recipes import RECIPES, DetectorSettings, RecipeName, TunedParts
from wcst_env.common.fields import Between, Probability, Rate, ValidatedDataclass
from wcst_env.common.plugins import Part

ContextSize = Annotated[int, Between(1, 512)]
Steps = Annotated[int, Between(10, 10_000_000)]
SequenceCount = Annotated[int, Between(0, 1_000)]


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(ValidatedDataclass):
    """The settings that determine the architecture."""

    backbone: Part = ""
    """A backbone file, a torchvision name or a function that returns stages, instead of the shipped CNN."""
    model: Part = ""
    """A subclass of `agents.winn.model.WiNN` to use as the model."""
    modulation: Literal["unit", "channel"] = "unit"
    """Whether the context modulates each unit separately, or all units of a channel equally."""
    modulated_layers: tuple[int, ...] = ()
    """The indices of the layers that the context modulates, counted from 0. By default it is all of them."""
    context_size: ContextSize = 32
    """The length of the context vector."""


@dataclass(frozen=True, kw_only=True)
class WiNNSettings(NetworkSettings, Pretraining):
    """The settings of the network, and of where its slow weights come from."""

    recipe: RecipeName = "thorough"
    """Sets the pretraining, memory and detector: thorough is the strongest, and paper is like the paper."""
    weights: str = ""
    """A file from `wcst pretrain attention` to start from."""
    pretraining_steps: Steps | None = None
    """The number of pretraining steps, instead of the recipe's."""
    pretraining_noise: Rate | None = None
    """The noise on the contexts in pretraining, instead of the recipe's."""
    pretraining_sequences: SequenceCount = 0
    """If above 0, WiNN is pretrained by its learning routine, at the default rates, on this many shuffled
    sequences."""
    slow_rate: Rate = 1e-4
    """The learning rate of attention and readout. 0 freezes them."""
    attention_sd: Rate = 0.03
    """The standard deviation of the attention weights when they start untrained."""
    readout_range: Rate | None = None
    """The bound on an untrained readout's uniform weights. By default the recipe sets it."""
    kernels: bool = True
    """Use the fast kernels if they support the network. If false, autograd computes everything."""

    def find_unused_settings(self) -> dict[str, str]:
        """Return the names of the settings that have no effect, given the others, each with the reason."""
        joint_training = ("pretraining_steps", "pretraining_noise")
        training = ("own_weights", "pretraining_sequences", *joint_training)
        if self.pretraining == "untrained":
            reason = "it is untrained. Remove one of the two."
            return dict.fromkeys((*training, "pretraining_rules", "weights"), reason)
        reasons = dict.fromkeys(("attention_sd", "readout_range"), "it needs pretraining='untrained'.")
        if self.pretraining_sequences:
            reasons |= dict.fromkeys(joint_training, "pretraining_sequences replaces it.")
        if self.weights:
            reasons |= dict.fromkeys(training, "it starts from a file of weights.")
        return reasons


@dataclass(frozen=True, kw_only=True)
class PaperSettings(WiNNSettings):
    """The settings of `winn`, `winn-reset`, `winn-rnn-fw`, `winn-rnn-fw-detect` and `winn-rnn-fw-map`."""

    context_rate: Rate = 0.01
    """The learning rate of the search for a context."""
    max_context_steps: Annotated[int, Between(0, 10_000)] = 100
    """The maximum number of context steps on one image."""
    context_optimiser: Part = "sgd"
    """sgd, momentum, adam, or a torch optimiser class. Its state is reset for each search."""
    memory: Part = ""
    """Where a block's search starts: kept, zero, rnn-fw, ff-fw, rnn, map, edge-table, node-table, a file
    from `wcst pretrain memory` or `map`, or a class of your own. By default it follows from the agent's
    name."""
    detector: Part = ""
    """The source of switch signals: none, cue, loss, or a class of your own. By default it follows
    from the agent's name."""
    rho: Probability | None = None
    """The update rate of the loss detector's moving averages. The recipe sets this and the next three."""
    threshold: Annotated[float, Between(0, 1e12)] | None = None
    """The z-score above which the loss detector reports a switch."""
    epsilon: Annotated[float, Between(1e-12, 1e3)] | None = None
    """Added to the z-score's denominator, so that a small loss after very small ones is no switch."""
    pause: Annotated[int, Between(0, 1_000_000)] | None = None
    """The number of images after a detection in which there can be no other. The paper has no pause."""

    @property
    def fitted(self) -> TunedParts:
        """The recipe's memory and detector, with any overrides of the detector's settings."""
        fitted: TunedParts = getattr(RECIPES[self.recipe], self.pretraining)
        overrides = {
            name: value for name in DetectorSettings._fields if (value := getattr(self, name)) is not None
        }
        return replace(fitted, detection=fitted.detection._replace(**overrides))
