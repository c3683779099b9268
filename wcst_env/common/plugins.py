"""References to a user's class or function: `FILE.py:NAME`, `MODULE:NAME`, the object, or its pickle."""

import inspect
import pickle
import re
import sys
import traceback
import uuid
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from wcst_env.common import notation
from wcst_env.common.errors import InputError
from wcst_env.common.hashing import hash_bytes
from wcst_env.common.importing import UserFileLoader, import_user_file, import_user_module
from wcst_env.common.pickling import PickledCode, is_importable, serialize_value
from wcst_env.common.validation import match_choice


class _StringOrCode:
    """The validator of a field that is a string on the command line, and may be a callable in Python."""

    def __get_pydantic_core_schema__(self, *_: Any) -> dict[str, str]:
        return {"type": "any"}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, str) and not is_code(value):
            raise InputError(
                f"A part is a name, FILE.py:NAME, MODULE:NAME or the class itself, not {value!r}."
            )
        return value


Part = Annotated[str, _StringOrCode()]
"""The type of a setting that may be a user's class or function."""


def is_code(value: Any) -> bool:
    """Return whether `value` is callable, or a string of the form FILE.py:NAME or MODULE:NAME."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+(\(.*\))?", value))
    return callable(value)


def get_signature(function: Any) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may use names that are undefined at run time."""
    if sys.version_info < (3, 14):  # the GPU tests run on Python 3.12
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def accepts_arguments(function: Any, argument_count: int) -> bool:
    """Return whether `function` can be called with `argument_count` positional arguments."""
    try:
        get_signature(function).bind(*[None] * argument_count)
    except TypeError:
        return False
    return True


def load_code(code: Any) -> Any:
    """Return the object that `code` refers to, or `code` itself if it is neither a string nor a pickle.

    Settings after the name, as in `FILE.py:NAME(rate=0.1)`, are bound with `functools.partial`.
    """
    if not isinstance(code, str):
        return code.unpickle_code() if isinstance(code, PickledCode) else code
    target, settings = notation.parse_call(code)
    location, qualified_name = target.rsplit(":", 1)
    module = _import_location(location)
    name, *attributes = qualified_name.split(".")
    if not hasattr(module, name):
        callable_names = [key for key, value in vars(module).items() if callable(value)]
        name = match_choice(name, callable_names, f"name in {location}")
    loaded = reduce(getattr, attributes, getattr(module, name))
    if not settings:
        return loaded
    try:
        get_signature(loaded).bind_partial(**settings)
    except TypeError as error:
        raise InputError(f"{target} does not take these settings: {error}.") from None
    return partial(loaded, **settings)


def make_portable(code: Any) -> Any:
    """Return a reference to `code` that `load_code` resolves in another process, if it is callable."""
    if not callable(code) or isinstance(code, PickledCode):
        return code
    name = getattr(code, "__qualname__", "")
    if is_importable(code):
        module = sys.modules[code.__module__]
        location = module.__file__ if isinstance(module.__loader__, UserFileLoader) else module.__name__
        return f"{location}:{name}"
    try:
        pickled = serialize_value(code, with_file_names=True)
        return PickledCode(
            str(notation.convert_to_literal(code)), fingerprint_code(code), pickled, hash_code(code)
        )
    except NameError as error:  # cloudpickle evaluates annotations
        raise InputError(
            f"An annotation in {name} names {error.name}, which is not defined. Import it or quote it."
        ) from error


def fingerprint_code(code: Any) -> bytes:
    """Return bytes that identify `code`: its name and source file, or its pickle if it has no file."""
    with suppress(OSError, TypeError, AttributeError):
        return code.__qualname__.encode() + Path(inspect.getfile(code)).read_bytes()
    return serialize_value(code)


def hash_code(code: Any) -> str:
    """Return a key that distinguishes the user's classes and functions within one command or process.

    The key covers the file that defines `code`, a class's attributes of built-in types, and the values that
    a closure, a method or a script's function holds. It does not cover what `code` imports or reads.
    """
    if isinstance(code, PickledCode):
        return code.code_hash
    code = load_code(code)
    definition = code.func if isinstance(code, partial) else code
    attributes = [  # an importable class is pickled by name, without them
        (name, value)
        for cls in getattr(definition, "__mro__", ())
        for name, value in vars(cls).items()
        if not name.startswith("__") and isinstance(value, int | float | str | tuple | list | dict | None)
    ]
    try:
        return hash_bytes(fingerprint_code(definition), serialize_value([code, attributes]))
    except (pickle.PicklingError, TypeError, NameError):
        return uuid.uuid4().hex  # it cannot be compared, so nothing is reused for it


def _import_location(location: str) -> ModuleType:
    """Import `location`, a FILE.py or a module name. An exception in its code becomes an `InputError`."""
    try:
        return import_user_file(location) if location.endswith(".py") else import_user_module(location)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        position = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
        raise InputError(f"{location} fails on import: {type(error).__name__}: {error}{position}") from error
