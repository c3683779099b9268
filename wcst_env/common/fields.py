"""Frozen dataclasses of options and settings, whose annotations declare the bounds that pydantic checks."""

import dataclasses
import os
import types
import typing
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from annotated_types import Interval, Len
from pydantic import ConfigDict, TypeAdapter, ValidationError

from wcst_env.common.errors import InputError
from wcst_env.common.validation import convert_to_tuple, match_choice

_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a string",
    Path: "a path",
    type: "a class",
}


def Between(low: float, high: float) -> Interval:
    """Return the inclusive bounds of a number, for an annotation such as `Annotated[int, Between(1, 10)]`."""
    return Interval(ge=low, le=high)


Seed = Annotated[int, Between(0, 2**63 - 2)]
Rate = Annotated[float, Between(0, 10)]
Probability = Annotated[float, Between(0, 1)]


class ValidatedDataclass:
    """The base class of a dataclass whose fields are validated against their annotations.

    A function in a field's `Annotated` metadata is applied to the validated value, to normalise it.
    """

    def __post_init__(self) -> None:
        cls: Any = type(self)
        for name, annotation in _get_field_annotations(cls).items():
            self._set_field(name, validate_value(getattr(self, name), annotation, name))

    def _set_field(self, name: str, value: Any) -> None:
        """Set the field `name` of the frozen dataclass. Call this only from `__post_init__`."""
        object.__setattr__(self, name, value)


def validate_value(value: Any, annotation: Any, name: str) -> Any:
    """Return `value` converted to `annotation`, or raise an `InputError` that says what `name` must be."""
    base_type, metadata = _split_annotation(annotation)
    if get_origin(base_type) is Literal:
        return match_choice(value, get_args(base_type), name)
    is_tuple = get_origin(base_type) is tuple
    builtin = (
        convert_to_builtin(convert_to_tuple(value, name), tuple) if is_tuple else convert_to_builtin(value)
    )
    # Strict mode rejects True for 1 and "3" for 3, but it would also reject a string for a path.
    is_strict = Path not in (base_type, *get_args(base_type))
    try:
        value = _get_type_adapter(annotation).validate_python(builtin, strict=is_strict)
    except ValidationError as error:
        if not is_tuple:
            raise InputError(f"{name} must be {_describe_type(annotation)}, not {value!r}.") from None
        if location := error.errors()[0]["loc"]:
            expected = _describe_type(get_args(base_type)[0])
            raise InputError(
                f"Each entry of {name} must be {expected}, not {builtin[location[0]]!r}."
            ) from None
        raise InputError(f"{name} must be {_describe_type(annotation)}, not of {len(builtin):,}.") from None
    for normalise in filter(callable, metadata):
        value = normalise(value)
    return value


def convert_to_builtin(value: Any, sequence_type: type | None = None) -> Any:
    """Convert NumPy scalars to Python's and paths to strings, recursively through lists, tuples and dicts.

    If `sequence_type` is given, lists, tuples and arrays are converted to that type.
    """
    if type(value) in (list, tuple) or (sequence_type and isinstance(value, np.ndarray)):
        return (sequence_type or type(value))(convert_to_builtin(item, sequence_type) for item in value)
    if type(value) is dict:
        return {key: convert_to_builtin(item, sequence_type) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def match_fields(cls: Any, values: Mapping[str, Any], noun: str) -> dict[str, Any]:
    """Return `values` keyed by the field names of the dataclass `cls`, ignoring letter case and hyphens.

    `noun` is what error messages call a field, such as "option" or "setting".
    """
    names = [field.name for field in dataclasses.fields(cls)]
    matched = {match_choice(key.replace("-", "_"), names, noun): value for key, value in values.items()}
    if len(matched) < len(values):
        raise InputError(f"One {noun} is given twice, in different spellings: {', '.join(values)}.")
    return matched


def build_dataclass[T](cls: type[T], values: Mapping[str, Any], noun: str) -> T:
    """Return an instance of the dataclass `cls`, with the keys of `values` matched by `match_fields`."""
    return cls(**match_fields(cls, values, noun))


@cache
def _get_field_annotations(cls: Any) -> dict[str, Any]:
    annotations = typing.get_type_hints(cls, include_extras=True)
    return {field.name: annotations[field.name] for field in dataclasses.fields(cls)}


@cache
def _get_type_adapter(annotation: Any) -> TypeAdapter:
    if dataclasses.is_dataclass(annotation):  # pydantic rejects a config for a dataclass
        return TypeAdapter(annotation)
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))


def _split_annotation(annotation: Any) -> tuple[Any, list[Any]]:
    """Return the type inside `annotation`, and its `Annotated` metadata."""
    base_type, *metadata = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    return base_type, metadata


def _describe_type(annotation: Any) -> str:
    """Return a noun phrase for an error message, such as "an integer from 1 to 10"."""
    base_type, metadata = _split_annotation(annotation)
    if get_origin(base_type) in (typing.Union, types.UnionType):
        members = [member for member in get_args(base_type) if member is not types.NoneType]
        return " or ".join(map(_describe_type, members))
    description = (
        _TYPE_DESCRIPTIONS.get(base_type) or f"a {getattr(base_type, '__name__', base_type)}".lower()
    )
    for constraint in metadata:
        if isinstance(constraint, Interval):
            format_spec = "," if base_type is int else "g"
            return f"{description} from {constraint.ge:{format_spec}} to {constraint.le:{format_spec}}"
        if isinstance(constraint, Len):
            lengths = dict.fromkeys(
                f"{length:,}" for length in (constraint.min_length, constraint.max_length)
            )
            return f"a list of {' to '.join(lengths)} entries"
    return description
