"""SHA-256 digests of bytes, JSON values, files and this project's source code."""

import hashlib
import json
from pathlib import Path
from typing import Any

from wcst_env.common.files import ROOT

_SOURCE_SUFFIXES = (".py", ".safetensors")


def hash_bytes(*parts: Any, length: int = 16) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `parts`, which are bytes or buffers."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:length]


def hash_json(value: Any) -> str:
    """Return 16 hexadecimal digits that identify a JSON-serialisable `value`, ignoring key order."""
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_file(path: Path) -> str:
    """Return all 64 hexadecimal digits of the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_source(*module_names: str) -> str:
    """Return a digest of this project's modules or packages, such as "agents" or "wcst_env.rules".

    A package includes its subpackages and its shipped weights. Cache keys name whole packages where they can,
    because a list of single modules goes out of date unnoticed.

    Raises:
        ModuleNotFoundError: If one of `module_names` does not exist.
    """
    files = sorted({file for name in module_names for file in _list_source_files(name)})
    return hash_bytes(*(file.read_bytes() for file in files))


def _list_source_files(module_name: str) -> list[Path]:
    path = ROOT.joinpath(*module_name.split("."))
    if path.with_suffix(".py").is_file():
        return [path.with_suffix(".py")]
    if not (path / "__init__.py").is_file():
        raise ModuleNotFoundError(f"There is no module or package {module_name!r} in {ROOT}.")
    return [file for file in path.rglob("*") if file.suffix in _SOURCE_SUFFIXES and file.name[0] != "."]
