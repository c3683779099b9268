"""The public `WiNN` class: the module of `network.py`, with constructors that supply trained weights."""

from typing import Any, Self

from agents.torch_settings import use_torch_defaults
from agents.winn.network import LayerActivity, WiNNModule
from agents.winn.weights import build_initial_model
from wcst_env.common.errors import InputError

__all__ = ["LayerActivity", "WiNN"]


class WiNN(WiNNModule):
    """Frozen stages, attention weights through which a context modulates them, and a linear readout.

    To change the model, subclass it and give the class as an agent's `model`. Every parameter that requires a
    gradient is a slow weight: it is pretrained, and takes an Adam step after each image.

    Args:
        stages: The backbone's modules. The first receives (n, 3, 64, 64) floats from -1 to 1.
        context_size: The length of a context.
        modulation: "unit" gives each unit its own attention weights, and "channel" each channel.
        modulated_layers: The indices of the stages that the context acts on. By default it acts on all.

    Attributes:
        stages: The frozen stages.
        shapes: The shape of each stage's output for one image, with the channels first.
        modulated_layers: The indices of the modulated stages, counted from 0.
        attention: `W_attn` of all modulated layers, concatenated: (context size, units or channels).
        readout: A weight for each unit of the last layer, and then the bias.
    """

    @classmethod
    @use_torch_defaults()
    def pretrained(cls, seed: int = 0, images: str = "rendered", **settings: Any) -> Self:
        """Return the model that an agent with `settings` starts from, pretraining it first if necessary.

        Args:
            seed: The run's seed, which matters with `own_weights` or `pretraining="untrained"`.
            images: The source of the images, as for the environment.
            **settings: The settings of the WiNN agents. The rules are the defaults, or `pretraining_rules`.
        """
        if cls is not WiNN:
            settings = {"model": cls} | settings
        return build_initial_model(settings, seed, images, default_class=WiNN)

    @staticmethod
    @use_torch_defaults()
    def of(agent: Any) -> "WiNN":
        """Return a copy of the current model of `agent`, a WiNN agent from `agents.make` or an intervention.

        Editing the copy does not change the agent until `agent.set_weights(model.slow_weights())`.
        """
        if not hasattr(getattr(agent, "batch_agent", None), "build_model"):
            raise InputError(f"WiNN.of takes a WiNN agent from agents.make or agents.load, not {agent!r}.")
        return agent.batch_agent.build_model(agent.run_index, default_class=WiNN)
