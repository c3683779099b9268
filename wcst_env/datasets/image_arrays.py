"""A user's npz file, with the array `images` and an array for each attribute."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from wcst_env.common.errors import InputError
from wcst_env.datasets import npz
from wcst_env.datasets.labels import Labels
from wcst_env.datasets.pixels import DARK_LIMIT, ValueRange, resize_image
from wcst_env.datasets.text import normalize_text

_CHANNEL_COUNTS = (1, 3, 4)
_MAX_CHUNK_VALUES, _MAX_CHUNK_IMAGES = 2**22, 256


class ImageArrays:
    def __init__(self, path: Path) -> None:
        self._path, self.paths = path, [path]
        with self._translate_read_errors():
            self._shape, self._dtype, names = self._read_layout()
            self._validate_images()
            with np.load(path) as file:
                columns = {normalize_text(name): self._read_column(file, name) for name in names}
        self.labels = Labels(path, columns, self._shape[0], "images[{}]".format)

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield the images in order, as (n, 64, 64, 3) uint8 arrays."""
        value_range = self._find_value_range()
        for chunk in self._read_raw_chunks():
            if value_range:
                chunk = value_range.scale_pixels(chunk)
            if chunk.ndim == 4 and chunk.shape[3] not in _CHANNEL_COUNTS:
                chunk = chunk.transpose(0, 2, 3, 1)
            if chunk.shape[3:] == (1,):
                chunk = chunk[..., 0]
            yield np.stack([resize_image(Image.fromarray(image)) for image in chunk])

    def _find_value_range(self) -> ValueRange | None:
        """Return the range of pixel values to map to 0-255, or None if they need no scaling."""
        if self._dtype == np.uint8 and any(chunk.max() >= DARK_LIMIT for chunk in self._read_raw_chunks()):
            return None
        extrema = np.array([(chunk.min(), chunk.max()) for chunk in self._read_raw_chunks()], float)
        if not np.isfinite(extrema).all():
            raise InputError(f"The images in {self._path} contain NaN or infinity. Replace those values.")
        return ValueRange.from_values(extrema)

    def _read_raw_chunks(self) -> Iterator[np.ndarray]:
        chunk_size = int(np.clip(_MAX_CHUNK_VALUES // np.prod(self._shape[1:]), 1, _MAX_CHUNK_IMAGES))
        with self._translate_read_errors():
            yield from npz.read_chunks(self._path, "images", self._shape[1:], chunk_size)

    def _read_layout(self) -> tuple[tuple[int, ...], np.dtype, list[str]]:
        """Return the shape and dtype of `images`, and the names of the other arrays."""
        with self._path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            names = list(file)
        if "images" not in names:
            raise InputError(
                f"{self._path} has the arrays {', '.join(names)}. Name the array of images `images`."
            )
        return *npz.read_layout(self._path, "images"), [name for name in names if name != "images"]

    def _validate_images(self) -> None:
        shape = self._shape
        has_channels = len(shape) == 4 and (shape[3] in _CHANNEL_COUNTS or shape[1] in _CHANNEL_COUNTS)
        if not (len(shape) == 3 or has_channels) or 0 in shape or self._dtype.kind not in "biuf":
            raise InputError(
                f"The images in {self._path} are {self._dtype} {shape}. They must be numbers of the shape "
                "(n, height, width), optionally with an axis of 1, 3 or 4 channels. For mixed sizes, use a "
                "directory of files."
            )

    def _read_column(self, file: np.lib.npyio.NpzFile, name: str) -> list[str]:
        shape, dtype = npz.read_layout(self._path, name)
        if dtype.hasobject:
            raise InputError(
                f"In {self._path}, the array {name!r} is a pickle, which is never loaded. Save it with "
                ".astype(str)."
            )
        if shape not in (self._shape[:1], (self._shape[0], 1)) or "=" in name:
            raise InputError(
                f"In {self._path}, the array {name!r} has the shape {shape}. Each array other than images is "
                f"an attribute, with no = in its name and one value for each of the {self._shape[0]:,} "
                "images. Correct or remove it."
            )
        values = file[name].ravel()
        texts = np.strings.decode(values, "utf-8") if dtype.kind == "S" else values.astype(str)
        return [normalize_text(text) for text in np.where(values != values, "", texts).tolist()]  # NaN: ""

    @contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except npz.READ_ERRORS as error:
            raise InputError(f"Cannot read {self._path}: {error}. Save it again with np.savez.") from error
