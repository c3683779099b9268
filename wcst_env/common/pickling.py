"""Pickle the classes and functions of a script or notebook, which no other process can import."""

import functools
import io
import marshal
import pickle
import sys
from dataclasses import dataclass
from types import CodeType
from typing import Any

import cloudpickle

_CACHED_FUNCTION_TYPE = type(functools.cache(len))


@dataclass(frozen=True)
class PickledCode:
    """A class or function of a notebook or a script, serialised for another process."""

    name: str
    fingerprint: bytes
    """The result of `plugins.fingerprint_code`."""
    pickled: bytes
    code_hash: str
    """The result of `plugins.hash_code`. Unlike `fingerprint`, it covers the values that a closure holds."""

    def __repr__(self) -> str:
        return repr(self.name)

    def __call__(self, *arguments: Any) -> Any:
        return self.unpickle_code()(*arguments)

    def unpickle_code(self) -> Any:
        """Return the class or function, and copy its script's globals into this process's `__main__`."""
        code = pickle.loads(self.pickled)
        # The child processes that `code` starts look up the script's functions in the main module.
        main_globals = vars(sys.modules["__main__"])
        for function in vars(code).values() if isinstance(code, type) else [code]:
            if getattr(function, "__module__", "") == "__main__":
                script_globals = getattr(function, "__globals__", {})
                main_globals.update(
                    {name: value for name, value in script_globals.items() if name[:2] != "__"}
                )
        return code


def is_importable(code: Any) -> bool:
    """Return whether another process can import the class or function `code` by its name."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    name = getattr(code, "__qualname__", "")
    return module is not None and module.__name__ != "__main__" and getattr(module, name, None) is code


def serialize_value(value: Any, *, with_file_names: bool = False) -> bytes:
    """Pickle `value` with cloudpickle.

    `with_file_names` preserves the file name of each function, for tracebacks. Such a pickle is not
    deterministic, so it must not be hashed.
    """
    buffer = io.BytesIO()
    _Pickler(buffer, with_file_names).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    """A pickler that also handles a script's `functools.cache` functions, and can preserve file names."""

    def __init__(self, file: io.BytesIO, with_file_names: bool) -> None:
        super().__init__(file)
        self._with_file_names = with_file_names

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType and self._with_file_names:
            return marshal.loads, (marshal.dumps(obj),)  # cloudpickle 3.1.3 replaces co_filename
        if type(obj) is _CACHED_FUNCTION_TYPE and not is_importable(obj):  # it pickles itself by name
            return _wrap_in_cache, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


def _wrap_in_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
