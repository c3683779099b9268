"""Sweeps: the values of agent settings and environment options whose combinations a comparison runs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from wcst_env.common import notation
from wcst_env.common.errors import InputError
from wcst_env.common.fields import match_fields
from wcst_env.common.validation import convert_to_tuple

ENV_PREFIX = "env."


@dataclass(frozen=True)
class Sweep:
    """A parsed `Config.sweep`."""

    values: dict[str, list[Any]]
    """The values for each name, in the user's order. An environment option's name begins with `env.`."""

    @property
    def env_values(self) -> dict[str, list[Any]]:
        """The values of each swept environment option, by its name without the prefix."""
        return {
            name.removeprefix(ENV_PREFIX): values
            for name, values in self.values.items()
            if name.startswith(ENV_PREFIX)
        }

    @property
    def agent_values(self) -> dict[str, list[Any]]:
        """The values of each swept agent setting."""
        return {name: values for name, values in self.values.items() if not name.startswith(ENV_PREFIX)}

    @property
    def point_count(self) -> int:
        """The number of combinations, which is 1 for an empty sweep."""
        return math.prod(map(len, self.values.values()))


def parse_sweep(entries: Iterable[Any], options_class: type) -> Sweep:
    """Parse `entries`, each of which is the text NAME=A,B,C or a pair of a name and its values.

    The names of environment options are matched against the fields of `options_class`.
    """
    values_by_name: dict[str, list[Any]] = {}
    for entry in entries:
        if isinstance(entry, tuple):
            name, sequence = entry
            name = _normalise_name(name, options_class)
            values = list(convert_to_tuple(sequence, name))
        else:
            name, _, text = str(entry).partition("=")
            name = _normalise_name(name, options_class)
            values = notation.parse_values(text)
        has_duplicates = len(set(map(repr, values))) < len(values)
        if name in values_by_name or not values or has_duplicates:
            raise InputError(f"Cannot sweep {entry!r}. Write NAME=A,B,C, with each name and each value once.")
        values_by_name[name] = values
    return Sweep(values_by_name)


def iterate_points(values_by_name: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield each combination of one value for each name. An empty mapping has one empty combination."""
    for values in product(*values_by_name.values()):
        yield dict(zip(values_by_name, values, strict=True))


def _normalise_name(name: str, options_class: type) -> str:
    name = name.strip().replace("-", "_")
    if not name.startswith(ENV_PREFIX):
        return name
    (option,) = match_fields(options_class, {name.removeprefix(ENV_PREFIX): None}, "environment option")
    return ENV_PREFIX + option
