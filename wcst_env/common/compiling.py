"""Compile kernels with Numba, and cache them in this project's cache directory.

Numba's default cache is stored beside the source, misses an edit of a constant in another file, fails
permanently once one of its files is damaged, and can confuse two kernels that processes store concurrently.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config

from wcst_env.common.files import get_cache_directory, lock_file
from wcst_env.common.hashing import hash_source

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
inline_kernel: Any = numba.njit(forceinline=True, **_OPTIONS)
"""The decorator for a kernel's subroutines. A call that is not inlined rounds differently once cached."""


def make_kernel_decorator(*module_names: str) -> Any:
    """Return a decorator that compiles a kernel, and recompiles it when one of `module_names` changes."""
    digest = hash_source(__name__, *module_names)
    return partial(_compile_kernel, get_cache_directory().absolute() / f"kernels-{digest}")


def _compile_kernel(cache_directory: Path, function: Callable[..., Any]) -> Any:
    """Return a Numba dispatcher for `function`. It has no cache if `cache_directory` is not writable."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    previous_directory = config.CACHE_DIR  # type: ignore[attr-defined]
    config.CACHE_DIR = str(cache_directory)  # type: ignore[attr-defined]
    try:
        with suppress(OSError, RuntimeError):
            cache = _LockedFunctionCache(function)
            if Path(cache.cache_path).is_relative_to(cache_directory):
                dispatcher._cache = cache
    finally:
        config.CACHE_DIR = previous_directory  # type: ignore[attr-defined]
    return dispatcher


class _LockedFunctionCache(caching.FunctionCache):
    """A Numba cache that holds a lock during each access, and discards a damaged entry."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            with lock_file(Path(self.cache_path, "lock")):
                return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise any exception
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception), lock_file(Path(self.cache_path, "lock")):
            super().save_overload(sig, data)
