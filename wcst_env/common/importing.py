"""Import a user's files and modules, and pin their versions for the duration of a run."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from wcst_env.common.errors import InputError
from wcst_env.common.hashing import hash_bytes
from wcst_env.common.source_manifest import SourceManifest, build_manifest, get_source_file

_named_files: dict[str, Path] = {}
"""The absolute path of each file name that `import_user_file` has received in this process."""
_pinned_manifest: SourceManifest | None = None
_verified_modules: set[str] = set()


class UserFileLoader(SourceFileLoader):
    """A loader that compiles `source`, because cached bytecode can miss an edit within the same second."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        """Compile `source`, ignoring cached bytecode."""
        return compile(self.source, self.path, "exec", dont_inherit=True)


def import_user_module(name: str) -> ModuleType:
    """Import the module `name`. The working directory is added to `sys.path` only if that is necessary."""
    with suppress(ModuleNotFoundError):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    _add_to_path(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # the module exists, and one of its imports failed
            raise
        raise InputError(
            f"There is no module {name!r}. Install it, or name its file as FILE.py:NAME."
        ) from None


def import_user_file(file_name: str) -> ModuleType:
    """Import the Python file `file_name`. It is executed again if it has changed, unless it is pinned."""
    pinned_file = _pinned_manifest.named_files.get(file_name) if _pinned_manifest else None
    file = _named_files[file_name] = pinned_file or Path(file_name).expanduser().resolve()
    if pinned_file and (module := _find_imported_module(file)):
        return module  # one run uses one version of a file, even if the file is edited meanwhile
    if not file.is_file():
        raise InputError(f"There is no file at {file}. Give its path as FILE.py:NAME.")
    source = file.read_bytes()
    _add_to_path(Path.cwd())
    if re.search(rb"(?m)^\s*from\s+\.", source):  # relative imports work only as part of a package
        root = next(directory for directory in file.parents[1:] if not (directory / "__init__.py").exists())
        _add_to_path(root)
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    _add_to_path(file.parent)
    name = _choose_module_name(file)
    loader = _get_user_loader(name)
    if loader is None or loader.source != source:
        _execute_module(UserFileLoader(name, str(file), source))
    return sys.modules[name]


def record_sources() -> SourceManifest:
    """Return the manifest of the user's code that this process has loaded."""
    return build_manifest(_named_files)


@contextmanager
def pin_sources(manifest: SourceManifest | None, copy_directory: Path | None = None) -> Iterator[None]:
    """Resolve imports in the block through `manifest`. Raise `InputError` if an imported file has changed.

    `copy_directory` holds a copy of the files, on a machine that does not have the originals.
    """
    global _pinned_manifest
    if manifest and copy_directory:
        manifest = manifest.relocate_paths(copy_directory.resolve())
        for root in reversed(manifest.import_roots):
            _add_to_path(root)
    _pinned_manifest = manifest
    _verified_modules.clear()
    try:
        if manifest:
            for file in manifest.imported_files:
                manifest.verify_file(file)
        try:
            yield
        except Exception:
            verify_imported_sources()  # an edit is the more useful explanation of the error
            raise
        verify_imported_sources()
    finally:
        _pinned_manifest = None


def verify_imported_sources() -> None:
    """Raise `InputError` if a module imported since the last call differs from the pinned manifest."""
    if _pinned_manifest:
        for name in set(sys.modules) - _verified_modules:
            if file := get_source_file(sys.modules.get(name)):
                _pinned_manifest.verify_file(file)
            _verified_modules.add(name)


def _choose_module_name(file: Path) -> str:
    """Return `file.stem`, which child processes can import, or a hashed name if that is unavailable."""
    loader = _get_user_loader(file.stem)
    is_available = file.stem not in sys.modules or (loader is not None and loader.path == str(file))
    if is_available and "." not in file.stem:
        return file.stem
    return f"plugin_{hash_bytes(bytes(file), length=8)}"


def _get_user_loader(module_name: str) -> UserFileLoader | None:
    loader = getattr(sys.modules.get(module_name), "__loader__", None)
    return loader if isinstance(loader, UserFileLoader) else None


def _execute_module(loader: UserFileLoader) -> None:
    spec: Any = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[loader.name]
        raise


def _find_imported_module(file: Path) -> ModuleType | None:
    for name, module in list(sys.modules.items()):
        if (name.startswith("plugin_") or name.endswith(file.stem)) and get_source_file(module) == file:
            return module
    return None


def _add_to_path(directory: Path) -> None:
    """Add `directory` to `sys.path`, and `directory / "agents"` to `agents.__path__` if both exist."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    package = sys.modules.get("agents")
    user_directory = directory / "agents"
    if package and user_directory.is_dir() and str(user_directory) not in package.__path__:
        package.__path__.append(str(user_directory))
    importlib.invalidate_caches()
