"""The checksums of a user's source files at the start of a command, against which its workers are checked."""

import importlib.metadata
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from itertools import islice
from pathlib import Path

from wcst_env.common.errors import InputError
from wcst_env.common.files import ROOT
from wcst_env.common.hashing import hash_file, hash_json

MAX_FILES_PER_ROOT = 2_000
"""The maximum number of files to checksum under one import root, in case a run imports them lazily."""
_PACKAGES = ("agents", "evaluation", "trajectory_env", "wcst_env")
_LIBRARY_DIRECTORIES = [Path(sysconfig.get_path("stdlib")), *(ROOT / name for name in _PACKAGES)]


@dataclass(frozen=True)
class SourceManifest:
    """The user's source files. All paths are absolute."""

    named_files: Mapping[str, Path]
    """The absolute path of each file that the user named as FILE.py:NAME, keyed by that file name."""
    import_roots: tuple[Path, ...]
    """The directories from which the user's modules were imported, in the order of `sys.path`."""
    imported_files: tuple[Path, ...]
    """The files of the user's modules that had been imported when the manifest was built."""
    checksums: Mapping[Path, str]
    """The SHA-256 of `imported_files`, and of the other modules under `import_roots`."""

    @property
    def digest(self) -> str:
        """A fingerprint of the contents of `imported_files`."""
        return hash_json(sorted(self.checksums[file] for file in self.imported_files))

    def is_unchanged(self, file: Path) -> bool:
        """Return whether `file`, a key of `checksums`, exists with the recorded content."""
        with suppress(OSError):
            return hash_file(file) == self.checksums[file]
        return False

    def verify_file(self, file: Path) -> None:
        """Raise `InputError` if `file` is in the manifest and has changed."""
        if file in self.checksums and not self.is_unchanged(file):
            raise InputError(
                f"{file} was edited or removed after the command started, so this run is not stored. "
                "Run the command again, or restore the file and add --resume."
            )

    def relocate_paths(self, directory: Path) -> "SourceManifest":
        """Return the manifest of a copy in which each file is at `directory / get_archive_name(file)`."""
        return SourceManifest(
            {name: directory / get_archive_name(file) for name, file in self.named_files.items()},
            tuple(directory / get_archive_name(root) for root in self.import_roots),
            tuple(directory / get_archive_name(file) for file in self.imported_files),
            {directory / get_archive_name(file): checksum for file, checksum in self.checksums.items()},
        )


def get_archive_name(path: Path) -> Path:
    """Return the absolute `path` without its drive and leading separator."""
    return path.relative_to(path.anchor)


def get_source_file(module: object) -> Path | None:
    """Return the Python file that `module` was loaded from, if any."""
    loader = getattr(module, "__dict__", {}).get("__loader__")  # a lazy module would import on `getattr`
    return Path(loader.path).absolute() if isinstance(loader, SourceFileLoader) else None


def build_manifest(named_files: Mapping[str, Path]) -> SourceManifest:
    """Return the manifest of `named_files`, the user's imported modules and the files under their roots."""
    root_by_file = {}
    for name, module in list(sys.modules.items()):
        file = get_source_file(module)
        if file and not name.startswith("__") and _is_user_path(file) and file.is_file():
            depth = name.count(".") + (file.name == "__init__.py")
            root_by_file[file] = file.parents[min(depth, len(file.parents) - 1)]
    installed = {file for root in set(root_by_file.values()) for file in _list_installed_files(root)}
    imported = [file for file in root_by_file if file not in installed or file in named_files.values()]
    search_order = {Path(entry).absolute(): index for index, entry in reversed(list(enumerate(sys.path)))}
    roots = sorted({root_by_file[file] for file in imported}, key=lambda root: search_order.get(root, -1))
    sibling_files = {file for root in roots for file in islice(_walk_python_files(root), MAX_FILES_PER_ROOT)}
    checksums = {file: hash_file(file) for file in imported}
    for file in sibling_files - installed - checksums.keys():
        with suppress(OSError):
            checksums[file] = hash_file(file)
    for file in imported:
        # Python validates bytecode by size and whole seconds, so it can miss an edit in the same second.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    return SourceManifest(dict(named_files), tuple(roots), tuple(imported), checksums)


def _list_installed_files(root: Path) -> list[Path]:
    """Return the files that `pip install --target root` installed. They are libraries, not user code."""
    distributions = importlib.metadata.distributions(path=[str(root)])
    # An .egg-info, which has no RECORD, lists the sources of a project that is being developed in `root`.
    installed = [distribution for distribution in distributions if distribution.read_text("RECORD")]
    return [root / file for distribution in installed for file in distribution.files or ()]


def _walk_python_files(directory: Path) -> Iterator[Path]:
    """Yield the Python files under `directory`. Recursion stops at a directory that has none."""
    if _is_user_path(directory) and (files := sorted(directory.glob("*.py"))):
        yield from files
        for subdirectory in sorted(directory.glob("*/")):
            if subdirectory.name.isidentifier():
                yield from _walk_python_files(subdirectory)


def _is_user_path(path: Path) -> bool:
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    return not is_installed and not any(path.is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)
