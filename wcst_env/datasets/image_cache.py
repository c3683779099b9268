"""A memory-mapped file of unpacked images. It is rewritten if an image's checksum fails."""

import errno
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm.auto import tqdm

from wcst_env.common.errors import InputError
from wcst_env.common.files import lock_file

ChunkReader = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Reads the original files, and yields the indices and the pixels of each chunk of images."""

_CHECKSUM_SIZE = 8


class ImageCache:
    """The images of `read_chunks`, unpacked into the file at `path`. Index it with an array of indices."""

    def __init__(
        self, path: Path, image_count: int, image_shape: tuple[int, ...], read_chunks: ChunkReader
    ) -> None:
        self._path, self._read_chunks = path, read_chunks
        self._image_count, self._image_shape = image_count, image_shape
        self._record_size = math.prod(image_shape) + _CHECKSUM_SIZE
        self._file_size = image_count * self._record_size
        self._partial_path = path.parent / "unpacking" / f"{path.stem}.partial"
        _remove_abandoned_files(self._partial_path.parent)
        if not self._is_complete():
            self._create_file()
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        records = self._read_records(indices)
        if (_compute_checksums(records[:, :-1]) != records[:, -1]).any():
            # The repair is in place, because Windows cannot replace a file that any process has open.
            with self._path.open("rb+") as file:
                self._write_records(file)
            records = self._read_records(indices)
        return records[:, :-1].copy().view(np.uint8).reshape(-1, *self._image_shape)

    def _read_records(self, indices: np.ndarray) -> np.ndarray:
        """Return the records at `indices`. The mapping is temporary, to limit resident memory."""
        mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.uint64).reshape(self._image_count, -1)[indices]

    def _is_complete(self) -> bool:
        return self._path.exists() and self._path.stat().st_size == self._file_size

    def _create_file(self) -> None:
        directory = self._path.parent
        try:
            with lock_file(self._partial_path.with_suffix(".lock")):
                if not self._is_complete():  # another process may have held the lock to write the same file
                    self._write_atomically()
        except OSError as error:
            raise InputError(
                f"Cannot unpack the images into {directory}: {error.strerror}. They need "
                f"{self._file_size / 1e6:,.0f} MB. Free disk space, or set WCST_CACHE to another directory."
            ) from error

    def _write_atomically(self) -> None:
        try:
            with self._partial_path.open("wb") as file:
                if shutil.disk_usage(self._path.parent).free < self._file_size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self._write_records(file)
                file.flush()
                os.fsync(file.fileno())
            self._partial_path.replace(self._path)
        finally:
            self._partial_path.unlink(missing_ok=True)

    def _write_records(self, file: BinaryIO) -> None:
        with tqdm(total=self._image_count, desc="Unpacking", unit=" images", delay=1) as progress_bar:
            for indices, images in self._read_chunks():
                words = images.reshape(len(images), -1).view(np.uint64)
                checksums = _compute_checksums(words)
                for index, image, checksum in zip(indices.tolist(), words, checksums, strict=True):
                    file.seek(index * self._record_size)
                    file.write(image.tobytes() + checksum.tobytes())
                progress_bar.update(len(images))


def _remove_abandoned_files(directory: Path) -> None:
    """Remove each `.partial` file in `directory` whose lock is free, because its writer was killed."""
    for path in directory.glob("*.partial"):
        from filelock import FileLock  # it is slow to import

        # filelock.Timeout is an OSError.
        with suppress(OSError), FileLock(path.with_suffix(".lock"), timeout=0, fallback_to_soft=False):
            path.unlink()


def _compute_checksums(words: np.ndarray) -> np.ndarray:
    return ~words.sum(axis=1)  # inverted, so that a zero-filled record is invalid
