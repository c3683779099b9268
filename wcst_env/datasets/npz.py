"""Read an array of an npz file in chunks, so that memory use does not grow with the file."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from wcst_env.common.files import get_cache_directory

READ_ERRORS = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)
"""The exceptions that reading a damaged file, or one of another format, raises."""


def read_layout(path: Path, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and dtype of the array `name`."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        shape, _, dtype = _read_header(member)
    return shape, dtype


def read_chunks(path: Path, name: str, item_shape: tuple[int, ...], chunk_size: int) -> Iterator[np.ndarray]:
    """Yield `array.reshape(-1, *item_shape)` of the array `name`, `chunk_size` items at a time."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        shape, is_fortran_order, dtype = _read_header(member)
        if not is_fortran_order:
            while data := member.read(chunk_size * math.prod(item_shape) * dtype.itemsize):
                yield np.frombuffer(data, dtype).reshape(-1, *item_shape)
            return
        # Each item is spread over the whole array, and a zip member has no random access.
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=get_cache_directory()) as file:
            shutil.copyfileobj(member, file)
            file.flush()
            leading_shape = shape[: -len(item_shape)]
            item_count = math.prod(leading_shape)
            for start in range(0, item_count, chunk_size):
                indices = np.unravel_index(range(start, min(start + chunk_size, item_count)), leading_shape)
                yield np.ascontiguousarray(np.memmap(file, dtype, "r", shape=shape, order="F")[indices])


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)
