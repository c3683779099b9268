"""The cache directory, file locks and atomic writes."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from wcst_env.common.errors import InputError

ROOT = Path(__file__).resolve().parents[2]
"""The directory that contains this project's four packages."""


def get_cache_directory() -> Path:
    """Return the directory for renderer tables, compiled kernels, unpacked images and trained weights.

    Its contents can be recomputed, so a temporary directory is used if the home directory is not writable.
    """
    if configured_directory := os.environ.get("WCST_CACHE"):
        return Path(configured_directory)
    with suppress(OSError, RuntimeError):
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "context-inference"
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return _get_private_directory()


@cache
def _get_private_directory() -> Path:
    """Return a temporary directory that no other user can write to, because compiled kernels are code."""
    user_id = os.getuid() if os.name == "posix" else 0  # on Windows, each user has a temporary directory
    directory = Path(tempfile.gettempdir()) / f"context-inference-{user_id}"
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if os.name == "posix" and (status.st_uid != user_id or status.st_mode & 0o077):
        return Path(tempfile.mkdtemp(prefix="context-inference-"))
    return directory


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, so no reader sees a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, so that no reader sees a partial file."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def validate_output_path(path: Path) -> Path:
    """Return `path`, or raise `InputError` if no file can be written there. Call it before a long job."""
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"Cannot write the file {path}. Pass a file path in a writable directory.")
    return path


def get_file_signature(path: Path) -> tuple[Any, ...]:
    """Return the path, size and timestamps of `path`, which change when the file is edited."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore it, or check its path.") from error
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path` across processes. It is released if the process is killed."""
    from filelock import FileLock  # it is slow to import, and environments rarely need it

    path.parent.mkdir(parents=True, exist_ok=True)
    # The fallback is a marker file, which a killed process leaves behind for the others to wait on.
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise InputError(
            f"The file system of {path.parent} does not support file locks ({error.strerror}). Put the "
            "output directory (--out) and the cache directory ($WCST_CACHE) on one that does."
        ) from error
    try:
        yield
    finally:
        lock.release()
