"""Fingerprints of what a run depends on: this project's code, libraries, and files that settings name."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents.registry import Builtin, get_library_version
from wcst_env.common import notation
from wcst_env.common.errors import InputError
from wcst_env.common.fields import convert_to_builtin
from wcst_env.common.hashing import hash_file, hash_json, hash_source

_PACKAGES = ("agents", "wcst_env", "evaluation.running", "evaluation.storage", "evaluation.tasks")
_USER_AGENT_LIBRARIES = ("numba", "scipy", "stable-baselines3", "torch", "torchvision")
"""A user's agent may use any part of this project, and so any of its libraries."""


def hash_agent_code(builtin: Builtin | None) -> str:
    """Return the hash of the project code and library versions of `builtin`, or of a user's agent if None."""
    libraries = ("numpy", "gymnasium", *(builtin.libraries if builtin else _USER_AGENT_LIBRARIES))
    return hash_json([hash_source(*_PACKAGES), {name: get_library_version(name) for name in libraries}])


def hash_named_files(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the checksum of each string in `settings` that is the path of a file."""
    strings = notation.collect_strings(convert_to_builtin(dict(settings)))
    # Unlike the methods of Path, these functions accept any string, such as "~nobody" or a very long one.
    paths = [text for text in strings if os.path.isfile(os.path.expanduser(text))]  # noqa: PTH111, PTH113
    return {path: _compute_checksum(path) for path in paths}


def verify_named_files(checksums: Mapping[str, str]) -> None:
    """Raise `InputError` unless each file still has the checksum that `hash_named_files` returned."""
    for path, expected in checksums.items():
        if _compute_checksum(path) != expected:
            raise InputError(
                f"{path} has changed since the command started, so this run is not stored. Do not modify a "
                "file that a setting names while a command runs. If your agent writes the file itself, "
                "remove it before the command."
            )


def _compute_checksum(path: str) -> str:
    """Return the SHA-256 of the file at `path`, or "" if it has been deleted."""
    with suppress(FileNotFoundError):
        return hash_file(Path(path).expanduser())
    return ""
