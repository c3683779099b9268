"""Copying one run's values from an agent's `state()` to arrays, and restoring them."""

import json
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from agents.interface import BatchAgent
from agents.storage.tensor_files import Arrays
from wcst_env.common.errors import InputError
from wcst_env.common.tensors import convert_tensor


def select_run(state: Mapping[str, Any], run_index: int, run_count: int) -> dict[str, Any]:
    """Return views of the values of run `run_index` in the `state` of `run_count` runs, by dotted name."""
    run_state = {}
    for name, value in _flatten_state(state):
        if isinstance(value, str) or getattr(value, "ndim", None) == 0:
            run_state[name] = value
        elif isinstance(value, list) and len(value) == run_count:
            run_state[name] = value[run_index]
        elif hasattr(value, "ndim") and len(value) == run_count:
            run_state[name] = value[run_index : run_index + 1]
        else:
            raise InputError(
                f"In state(), {name!r} must be an array or a list with an entry for each of the {run_count} "
                f"runs, or an array with no axis, not {getattr(value, 'shape', value)!r}."
            )
    return dict(_flatten_state(run_state))


def get_adam_state(optimiser: Any, parameter: Any) -> dict[str, Any]:
    """Return the state dict of the fused Adam `optimiser` for `parameter`, creating it if necessary.

    torch creates it in the first step, which is too late to restore saved values into it.
    """
    if not optimiser.state[parameter]:
        moments = {key: parameter.new_zeros(parameter.shape) for key in ("exp_avg", "exp_avg_sq")}
        optimiser.state[parameter].update(moments, step=parameter.new_zeros(()))
    return optimiser.state[parameter]


def copy_state(run_state: Mapping[str, Any]) -> Arrays:
    """Return a copy of each value in `run_state` as a NumPy array, under dotted names."""
    return {name: _copy_to_array(name, value) for name, value in _flatten_state(run_state)}


def restore_agent(agent: BatchAgent, saved_runs: Sequence[Arrays]) -> None:
    """Write the arrays of each of `saved_runs` into `agent.state()`, and verify that it holds no copies."""
    run_count = len(saved_runs)
    written_state = agent.state()
    for run_index, saved in enumerate(saved_runs):
        restore_state(select_run(written_state, run_index, run_count), saved)
    current_state = agent.state()
    for run_index in range(run_count):
        expected = copy_state(select_run(written_state, run_index, run_count))
        actual = copy_state(select_run(current_state, run_index, run_count))
        for name, values in expected.items():
            if values.tobytes() != actual[name].tobytes():
                raise InputError(
                    f"state() returns a copy of {name!r}, so the saved values cannot be loaded into the "
                    "agent. Return the original object, such as the list itself and not np.stack(list)."
                )


def restore_state(run_state: Mapping[str, Any], saved: Arrays) -> None:
    """Write the arrays that `copy_state` returned as `saved` into the values of `run_state`, in place."""
    destinations = dict(_flatten_state(run_state))
    if unmatched_names := set(destinations) ^ set(saved):
        raise InputError(
            f"The saved state is of another kind of agent: "
            f"the keys {', '.join(sorted(unmatched_names))} differ."
        )
    for name, value in destinations.items():
        _restore_value(name, value, saved[name])


def _flatten_state(state: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in state.items():
        if isinstance(value, Mapping):
            yield from _flatten_state(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _copy_to_array(name: str, value: Any) -> np.ndarray:
    if isinstance(value, np.random.Generator):
        value = json.dumps(value.bit_generator.state)
    if is_dataclass(value):
        value = json.dumps(vars(value))
    if isinstance(value, array):
        return np.array(value)
    if isinstance(value, str):
        return np.frombuffer(value.encode(), np.uint8)
    if hasattr(value, "get_state"):  # a torch generator
        value = value.get_state()
    value = convert_tensor(value)
    if not isinstance(value, np.ndarray):
        raise InputError(f"In state(), {name!r} must be an array, so that loading can write into it.")
    return value.copy()


def _restore_value(name: str, value: Any, saved: np.ndarray) -> None:
    """Write `saved` into `value` in place. A string is immutable, so it is compared instead."""
    if isinstance(value, str):
        if value.encode() != saved.tobytes():
            raise InputError(f"The agent was saved with another {name}. Load it with the original {name}.")
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = json.loads(saved.tobytes())
    elif is_dataclass(value):
        vars(value).update(json.loads(saved.tobytes()))
    elif isinstance(value, array):
        value[:] = array(value.typecode, saved.tolist())
    elif hasattr(value, "get_state"):  # a torch generator
        value.set_state(value.get_state().new_tensor(saved))
    elif tuple(value.shape) != saved.shape:
        raise InputError(f"The saved {name} has shape {saved.shape}; this agent's is {value.shape}.")
    elif isinstance(value, np.ndarray):
        value[...] = saved
    else:
        value.detach().copy_(value.new_tensor(saved))
