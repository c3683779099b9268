"""Validating and writing the values that replace a running agent's weights or context."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.arrays import Array
from agents.interface import Batch
from agents.storage.tensor_files import Arrays
from wcst_env.common.errors import InputError
from wcst_env.common.tensors import convert_tensor

_STATE_PREFIX = "edited."


def convert_replacement(values: Any, current: np.ndarray, value_name: str) -> np.ndarray | None:
    """Return a validated copy of `values` in the dtype of `current`, or None if the two are equal.

    `value_name`, such as "The context", identifies `values` at the start of an error message.
    """
    try:
        array = np.asarray(convert_tensor(values))
        with np.errstate(over="ignore"):  # an overflow is reported below, as an infinite value
            array = array.astype(current.dtype, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{value_name} must be an array or a tensor of {current.dtype}: {error}") from error
    if array.shape != current.shape:
        raise InputError(f"{value_name} must have the shape {current.shape}, not {array.shape}.")
    if np.isfinite(array).all():
        return None if np.array_equal(array, current) else array
    if np.array_equal(array, current, equal_nan=True):  # winn-recall's context may be NaN
        return None
    raise InputError(f"{value_name} must be finite, but it contains NaN or infinity.")


def select_changed_weights(current: Arrays, weights: Mapping[str, Any]) -> Arrays:
    """Validate the argument `weights` of `set_weights`, and return its arrays that differ from `current`."""
    if not isinstance(weights, Mapping):
        raise InputError(
            "set_weights takes a dict of arrays, such as get_weights() or a model's slow_weights(), not "
            f"{type(weights).__name__}."
        )
    changed = {}
    for name, values in weights.items():
        if name not in current:
            raise InputError(
                f"The weight {name!r} is unknown or frozen. The settable weights are: {', '.join(current)}."
            )
        replacement = convert_replacement(values, current[name], f"The weight {name!r}")
        if replacement is not None:
            changed[name] = replacement
    return changed


def write_arrays(destinations: Mapping[str, Array], arrays: Mapping[str, np.ndarray]) -> None:
    """Overwrite each array or tensor of `destinations` in place, if `arrays` has an entry of that name."""
    for name, array in arrays.items():
        destination = destinations[name]
        if isinstance(destination, np.ndarray):
            destination[...] = array
        else:
            destination.detach().copy_(destination.new_tensor(array))


class FixedWeightEdits:
    """The names of the fixed (non-learning) weights that were edited. `state()` stores only those weights.

    The runs of `batch` share the fixed weights, so they can be edited only if `batch` has one run.
    """

    def __init__(self, batch: Batch) -> None:
        self._run_count = len(batch)
        self._edited_names = {
            key.removeprefix(_STATE_PREFIX) for key in batch.saved_state if key.startswith(_STATE_PREFIX)
        }

    def write_weights(self, agent_weights: Mapping[str, Array], weights: Mapping[str, np.ndarray]) -> None:
        """Copy `weights` into the arrays of `agent_weights` in place, and record their names as edited."""
        if self._run_count > 1:
            raise InputError(f"The {self._run_count} runs of this batch share their weights. Use one run.")
        write_arrays(agent_weights, weights)
        self._edited_names.update(weights)

    def select_state(self, agent_weights: Mapping[str, Array]) -> dict[str, list[Array]]:
        """Return the edited arrays of `agent_weights`, not copies, as entries of `BatchAgent.state`."""
        return {_STATE_PREFIX + name: [agent_weights[name]] for name in sorted(self._edited_names)}
