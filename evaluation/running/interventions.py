"""Calling the user's function `intervention(agent, info)` before each trial."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agents.adapters import BatchAgentAdapter
from agents.choice import unwrap_choice_adapter
from agents.handle import AgentHandle
from agents.interface import BatchAgent
from wcst_env.common import plugins
from wcst_env.common.errors import InputError

TrialHook = Callable[[Mapping[str, np.ndarray]], None]
"""A function that the run loop calls before each `act`, with the vector environment's current `info`."""


def load_intervention(intervention: Any) -> Callable[[Any, dict[str, Any]], Any]:
    """Load the function `intervention`. Raise `InputError` unless it accepts the arguments (agent, info)."""
    function = plugins.load_code(intervention)
    if isinstance(function, type) or not callable(function) or not plugins.accepts_arguments(function, 2):
        raise InputError(
            f"The intervention {getattr(intervention, 'name', intervention)!r} must be a function that takes "
            "(agent, info). Bind any other arguments, as in 'FILE.py:FUNCTION(layer=2)'."
        )
    return function


def make_trial_hook(intervention: Any, agent: BatchAgent, label: str) -> TrialHook:
    """Return a `TrialHook` that calls `intervention`.

    `agent` must have exactly one run. `label` is its name in error messages.
    """
    function = load_intervention(intervention)
    agent = unwrap_choice_adapter(agent)
    target = agent.agent if isinstance(agent, BatchAgentAdapter) else AgentHandle(agent, 0, label)

    def call_intervention(info: Mapping[str, np.ndarray]) -> None:
        # The values are copies, so that the function cannot alter the log.
        run_info = {
            name: values.item() if values.ndim == 1 else values[0].copy()
            for name, values in info.items()
            if not name.startswith("_")
        }
        result = function(target, run_info)
        is_array = getattr(result, "ndim", 0) > 0  # true for a torch tensor too, without importing torch
        if is_array or isinstance(result, Mapping | list | tuple):
            raise InputError(
                "The intervention returned weights or a context, which would have no effect. Pass them to "
                "agent.set_weights or agent.set_context, and return nothing."
            )

    return call_intervention
