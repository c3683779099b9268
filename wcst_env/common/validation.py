"""Validators of users' arguments. Each raises an `InputError` that names the cause and the fix."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from wcst_env.common.errors import InputError


def match_choice(value: object, choices: Iterable[str], noun: str) -> str:
    """Return the entry of `choices` that equals `value`, ignoring letter case. Errors call it a `noun`."""
    choice_by_key = {choice.casefold(): choice for choice in choices}
    key = str(value).strip().casefold()
    if key in choice_by_key:
        return choice_by_key[key]
    message = f"Unknown {noun} {value!r}."
    if close_keys := difflib.get_close_matches(key, choice_by_key, n=1):
        message += f" Did you mean {choice_by_key[close_keys[0]]!r}?"
    if not choice_by_key:
        raise InputError(f"{message} There are none to set.")
    raise InputError(f"{message} Choose from: {', '.join(choice_by_key.values())}.")


def validate_integer(value: Any, name: str, low: int, high: int) -> int:
    """Return `value` as an int from `low` to `high` inclusive, or raise an `InputError` about `name`.

    A dataclass field with constant bounds declares them with `fields.Between` instead.
    """
    is_integer = isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)
    if not is_integer or not low <= int(value) <= high:
        raise InputError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def convert_to_tuple(value: Any, name: str) -> tuple[Any, ...]:
    """Return `value` as a tuple, wrapping a string, number or callable. Errors refer to it as `name`."""
    if isinstance(value, str | numbers.Number) or callable(value):
        return (value,)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list, not {value!r}.")
    return tuple(value)
