"""Isolated random streams for libraries that draw from the global generators."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from agents.torch_settings import use_exact_convolutions


def get_global_generator(device: str) -> torch.Generator:
    """Return torch's default generator of `device`."""
    if device == "cpu":
        return torch.default_generator
    current_index = torch.cuda.current_device()  # this fills default_generators, so it must come first
    index = torch.device(device).index
    return torch.cuda.default_generators[current_index if index is None else index]


@contextmanager
def seed_torch(device: str, seed: int) -> Iterator[None]:
    """Seed torch's generator of `device` temporarily, and on a GPU make convolutions deterministic."""
    generator = get_global_generator(device)
    previous_state = generator.get_state()
    generator.manual_seed(seed)
    try:
        with nullcontext() if device == "cpu" else use_exact_convolutions():
            yield
    finally:
        generator.set_state(previous_state)


class GeneratorStates(NamedTuple):
    """The states of the global generators of `random`, NumPy and torch's CPU."""

    python: Any
    numpy: Any
    torch: Any


def _get_global_states() -> GeneratorStates:
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    return GeneratorStates(random.getstate(), numpy_state, torch.get_rng_state())


def _set_global_states(states: GeneratorStates) -> None:
    random.setstate(states.python)
    numpy_state = states.numpy
    if numpy_state["bit_generator"] == "MT19937":  # NumPy reads a list many times faster than an array
        twister = numpy_state["state"]
        numpy_state = numpy_state | {"state": twister | {"key": twister["key"].tolist()}}
    np.random.set_state(numpy_state)  # noqa: NPY002
    torch.set_rng_state(states.torch)


class PrivateGenerators:
    """Private states of the global generators, seeded with `seed` as stable-baselines3 would seed them."""

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self._device = device
        if seed >= 2**32:  # NumPy would reject it, and torch would ignore the high bits
            seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self.states = GeneratorStates(
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(legacy=False),
            torch.Generator().manual_seed(seed).get_state(),
        )

    @contextmanager
    def use_streams(self) -> Iterator[None]:
        """Load `states` into the global generators on entry. On exit, update `states` and undo the load.

        A GPU's generator is seeded from torch's CPU stream on every entry, so it needs no stored state.
        """
        previous_states = _get_global_states()
        _set_global_states(self.states)
        try:
            with ExitStack() as stack:
                if self._device != "cpu":
                    stack.enter_context(seed_torch(self._device, int(torch.randint(2**62, ()))))
                yield
        finally:
            self.states = _get_global_states()
            _set_global_states(previous_states)
