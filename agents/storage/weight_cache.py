"""Lookup of pretrained weights in a user's file, in the shipped files or in the cache directory."""

import errno
import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import safetensors

from agents.registry import TRAINING_LIBRARIES, get_library_version
from agents.storage import tensor_files
from agents.storage.tensor_files import SHIPPED_DIRECTORY, Arrays
from wcst_env.common.errors import InputError
from wcst_env.common.files import get_cache_directory, lock_file, replace_atomically, write_atomically
from wcst_env.common.hashing import hash_bytes, hash_json, hash_source

Contents = tuple[Arrays, dict[str, Any]]
_SHIPPED_FILES = {
    "attention": ("attention",),
    "recurrent-ppo": ("recurrent-ppo",),
    "sequence memory": ("rnn-fw", "rnn-fw-plain", "rnn-fw-plain-untrained"),
}


def load_weights_file(path: str | Path, kind: str, required_metadata: Mapping[str, Any]) -> Contents:
    """Read the `kind` file at `path`, and raise `InputError` unless its metadata has `required_metadata`."""
    weights, metadata = tensor_files.read_file(path, kind)
    if differences := _describe_differences(metadata, required_metadata):
        raise InputError(
            f"{path} was made for {'; '.join(differences)}. Pretrain again, omit the file to pretrain on "
            "demand, or give the agent the settings that it was made for, such as pretraining_rules."
        )
    return weights, metadata


def load_or_train_cached_weights(
    kind: str, required_metadata: Mapping[str, Any], train: Callable[[Path], object]
) -> Contents:
    """Return shipped or cached weights with `required_metadata`. On a cache miss, `train(path)` writes them.

    The cache key covers this project's code, its shipped weights and its libraries. `train` must therefore
    run no code of the user's: use `user_training.load_or_train_weights` for that.
    """
    for name in _SHIPPED_FILES.get(kind, ()):
        weights, metadata = tensor_files.read_file(SHIPPED_DIRECTORY / f"{name}.safetensors", kind)
        if not _describe_differences(metadata, required_metadata):
            return weights, metadata
    versions = [get_library_version(name) for name in TRAINING_LIBRARIES]
    key = [required_metadata, hash_source("agents", "wcst_env"), versions]
    return load_or_train_weights(get_cache_directory(), kind, key, train)


def load_or_train_weights(directory: Path, kind: str, key: Any, train: Callable[[Path], object]) -> Contents:
    """Return the `kind` weights in `directory` for the JSON value `key`.

    If they are missing, one process calls `train(path)` under a file lock, while the others wait.
    """
    path = directory / f"{kind.replace(' ', '-')}-{hash_json(key)}.safetensors"
    with suppress(InputError):
        return tensor_files.read_file(path, kind)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_file(path.with_suffix(".lock")))
        except OSError as error:
            raise _build_storage_error(directory, error) from error
        with suppress(InputError):
            return tensor_files.read_file(path, kind)
        try:
            with replace_atomically(path) as temporary_path:  # `train` may write its file and then reject it
                train(temporary_path)
                return tensor_files.read_file(temporary_path, kind)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise _build_storage_error(directory, error) from error


def _build_storage_error(directory: Path, error: OSError) -> InputError:
    alternative = "set WCST_CACHE to another" if directory == get_cache_directory() else "use another disk"
    return InputError(
        f"Cannot store weights in {directory} ({error.strerror}). Give the directory free space and write "
        f"permission, or {alternative}."
    )


def _describe_differences(metadata: Mapping[str, Any], required_metadata: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} {metadata.get(key)}, not {value}"
        for key, value in required_metadata.items()
        if metadata.get(key) != value
    ]


def store_enclosed_file(content: bytes) -> None:
    """Write the `content` of a weights file to the cache, where only `find_cached_file` looks it up."""
    write_atomically(get_cache_directory() / f"kept-{hash_bytes(content)}.safetensors", content)


def find_cached_file(checksum: str) -> Path | None:
    """Return the path of a cached weights file whose arrays have `checksum`, or None."""
    for path in get_cache_directory().glob("*.safetensors"):
        with (
            suppress(OSError, KeyError, safetensors.SafetensorError),
            safetensors.safe_open(path, "numpy") as file,
        ):
            if json.loads((file.metadata() or {})["wcst"])["checksum"] == checksum:
                return path
    return None
