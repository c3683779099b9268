"""The initial context of a block's search: the previous context, zero, or a memory's prediction.

A memory is built as `Memory(context_size, seed)`. At each switch its `predict` receives the final context of
the last block, and returns the initial context of the next. If it lists `privileges`, such as "move",
`predict` receives those entries of the next block's `info` as keywords, and `begin` receives those of an
episode's first block.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from agents.feedback import make_missing_privilege_error
from agents.memory.map import MAP, EdgeTable, MapMemory, NodeTable, describe_graph
from agents.memory.weights import NETWORKS, is_map, load_memory_factory
from agents.winn.settings import PaperSettings
from wcst_env import Graph
from wcst_env.common import plugins
from wcst_env.common.errors import InputError
from wcst_env.common.tensors import convert_tensor
from wcst_env.common.validation import convert_to_tuple, match_choice

KEPT, ZERO = "kept", "zero"
_BLOCK_PRIVILEGES = ("move", "node", "rule", "sequence")


class ContextMemory(Protocol):
    """Predicts the context of the next block."""

    def predict(self, context: np.ndarray) -> Any:
        """Return the next block's initial context, given the final `context` of the block that ended."""


class KeptContext:
    """Starts each search from the previous block's context."""

    def __init__(self, context_size: int, seed: int) -> None:
        pass

    def predict(self, context: np.ndarray) -> np.ndarray:
        return context

    def state(self) -> dict[str, Any]:
        return {}


class ZeroContext(KeptContext):
    """Starts each search from the zero vector."""

    def predict(self, context: np.ndarray) -> np.ndarray:
        return np.zeros_like(context)


_PARAMETER_FREE_MEMORIES = {
    KEPT: KeptContext,
    ZERO: ZeroContext,
    "edge-table": EdgeTable,
    "node-table": NodeTable,
}


def resolve_memory(setting: Any) -> Any:
    """Return the setting `memory` as a class, as a network's canonical name, or as a file's path."""
    if plugins.is_code(setting):
        memory_class = plugins.load_code(setting)
        if not plugins.accepts_arguments(memory_class, 2) or (
            isinstance(memory_class, type) and not hasattr(memory_class, "predict")
        ):
            raise InputError(
                f"The memory {setting!r} must take (context_size, seed) and have predict(context)."
            )
        return memory_class
    if os.path.isfile(setting) or any(character in setting for character in "./\\"):  # noqa: PTH113
        return setting
    name = match_choice(
        setting, (*_PARAMETER_FREE_MEMORIES, *NETWORKS, MAP), "memory (there is no such file either)"
    )
    return _PARAMETER_FREE_MEMORIES.get(name, name)


def get_privileges(memory: Any) -> tuple[str, ...]:
    """Return the keys of `info` that the resolved `memory` requires."""
    if isinstance(memory, str):
        return MapMemory.privileges if is_map(memory) else ()
    keys = convert_to_tuple(getattr(getattr(memory, "func", memory), "privileges", ()), "privileges")
    return tuple(match_choice(key, _BLOCK_PRIVILEGES, "privilege of a memory") for key in keys)


def load_memory_builder(
    memory: Any, settings: PaperSettings, graph: Graph | None
) -> Callable[[int], ContextMemory]:
    """Return a function that builds the resolved `memory` from a run's seed, pretraining it if necessary."""
    if not isinstance(memory, str):
        return lambda seed: memory(settings.context_size, seed)
    make_memory = load_memory_factory(memory, settings.context_size, settings.fitted.memory, graph)
    return lambda seed: make_memory()


def validate_memory(memory: Any, settings: PaperSettings, graph: Graph | None) -> None:
    """Raise any `InputError` that building `memory` would raise, without pretraining it."""
    if memory == MAP:
        describe_graph(graph)
    elif memory not in NETWORKS:
        load_memory_builder(memory, settings, graph)


def predict_context(memory: ContextMemory, context: np.ndarray, privileged: Mapping[str, Any]) -> np.ndarray:
    """Return the validated result of `memory.predict(context, **privileged)`, as float32."""
    prediction = memory.predict(context.copy(), **privileged)
    initial_context = np.asarray(np.nan if prediction is None else convert_tensor(prediction), np.float32)
    if initial_context.shape != context.shape or not np.isfinite(initial_context).all():
        raise InputError(
            f"The memory's predict() must return {len(context)} finite numbers, not {prediction!r}."
        )
    return initial_context


class BlockTracker:
    """Holds the privileged values `keys` of the next image's block, for one run's `memory`."""

    def __init__(self, memory: Any, keys: tuple[str, ...]) -> None:
        self._memory = memory
        self._keys = keys
        self._values = np.zeros(len(keys), np.int64)
        self._blocks = np.full(2, -1)
        """The block indices of the last image and the next. Both stay 0 without the privilege "block"."""

    @property
    def values(self) -> dict[str, int]:
        """The recorded values by key, which are the keywords of the memory's `predict`."""
        return dict(zip(self._keys, self._values.tolist(), strict=True))

    def begin_episode(self, privileged: Mapping[str, np.ndarray], run: int) -> None:
        """Record the first block's values in `privileged`, and pass them to the memory's `begin`, if any."""
        self.record_values(privileged, run)
        self._blocks[0] = self._blocks[1]
        if hasattr(self._memory, "begin"):
            self._memory.begin(**self.values)

    def record_values(self, privileged: Mapping[str, np.ndarray], run: int) -> None:
        """Record the values of `run` in `privileged`, which describe the next image."""
        self._values[:] = [privileged[key][run] for key in self._keys]
        self._blocks[:] = self._blocks[1], privileged["block"][run] if "block" in privileged else 0

    def pop_block_change(self) -> bool:
        """Return whether the next image begins a block, and reset that flag."""
        previous_block, next_block = self._blocks.tolist()
        if previous_block < 0:
            raise make_missing_privilege_error(self._keys[0])
        self._blocks[0] = next_block
        return previous_block != next_block

    def state(self) -> dict[str, np.ndarray]:
        return {"values": self._values, "blocks": self._blocks}
