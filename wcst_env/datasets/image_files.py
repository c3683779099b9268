"""A user's image files, decoded with one value range for each bit depth."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.ExifTags import Base as Tag

from wcst_env.common.errors import InputError
from wcst_env.datasets.labels import Labels
from wcst_env.datasets.pixels import DARK_LIMIT, SIZE, ValueRange, resize_image

_CHUNK_SIZE = 64
_DARK_LIMITS = {8: DARK_LIMIT, 16: 2**14, 32: np.inf}
"""A threshold for each bit depth. Images of that depth are rescaled if all their values are below it."""
_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".arw", ".exr")
"""Image formats that Pillow cannot decode without a plug-in."""


@dataclass(frozen=True)
class ImageFiles:
    paths: list[Path]
    labels: Labels

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield the images in order, as (n, 64, 64, 3) uint8 arrays."""
        read_image = partial(_read_image, value_ranges=_find_value_ranges(self.paths))
        with ThreadPoolExecutor() as executor:
            for start in range(0, len(self.paths), _CHUNK_SIZE):
                yield np.stack(list(executor.map(read_image, self.paths[start : start + _CHUNK_SIZE])))


def has_image_suffix(name: str) -> bool:
    suffix = Path(name).suffix.casefold()
    image_format = Image.registered_extensions().get(suffix)
    return suffix in _UNSUPPORTED_SUFFIXES or image_format not in (None, "PDF", "HDF5", "MPEG")


def _find_value_ranges(paths: list[Path]) -> dict[int, ValueRange]:
    """Return the value range of each bit depth whose images need rescaling."""
    extrema: dict[int, list[float]] = defaultdict(list)
    full_range_depths = set()
    for path in paths:
        with _open_image(path) as image:
            if (bit_depth := _get_bit_depth(image)) in full_range_depths:
                continue
            pixels = _decode_pixels(path, image)
            if not np.isfinite(pixels).all():
                raise ValueError("it contains NaN or infinity")
        extrema[bit_depth] += pixels.min(), pixels.max()
        if pixels.max() >= _DARK_LIMITS[bit_depth]:
            full_range_depths.add(bit_depth)
            del extrema[bit_depth]
    return {bit_depth: ValueRange.from_values(np.array(values)) for bit_depth, values in extrema.items()}


def _read_image(path: Path, value_ranges: Mapping[int, ValueRange]) -> np.ndarray:
    with _open_image(path) as image:
        if value_range := value_ranges.get(_get_bit_depth(image)):
            if _is_16_bit_colour(image) and _is_compressed_planar_tiff(image):
                raise ValueError("Pillow drops the low 8 bits of compressed 16-bit colour in separate planes")
            return resize_image(Image.fromarray(value_range.scale_pixels(_decode_pixels(path, image))))
        if image.mode.startswith("I;16"):  # Pillow's conversion would clip the values at 255
            return resize_image(Image.fromarray((_decode_pixels(path, image) >> 8).astype(np.uint8)))
        return resize_image(ImageOps.exif_transpose(image))


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            image.draft("RGB", (4 * SIZE[0], 4 * SIZE[1]))  # a large JPEG is decoded at a reduced size
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {path} ({error}). Save it again as PNG or JPEG, or remove it from the "
            "set."
        ) from error


def _get_bit_depth(image: ImageFile.ImageFile) -> int:
    """Return the bits per channel of `image`, which must not be loaded yet: 8 (or fewer), 16 or 32."""
    if image.mode in ("I", "F"):
        return 32
    return 16 if image.mode.startswith("I;16") or _is_16_bit_colour(image) else 8


def _is_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    return (
        image.format in ("PNG", "TIFF")
        and bool(image.tile)
        and _get_raw_mode(image.tile[0].args).startswith(("RGB;16", "RGBA;16", "R;16"))
    )


def _is_compressed_planar_tiff(image: ImageFile.ImageFile) -> bool:
    tags = getattr(image, "tag_v2", {})
    return tags.get(Tag.PlanarConfiguration) == 2 and image.tile[0].codec_name == "libtiff"


def _decode_pixels(path: Path, image: ImageFile.ImageFile) -> np.ndarray:
    """Return the EXIF-rotated pixels of `image` at full bit depth, with alpha only if it is not opaque."""
    is_16_bit_colour = _is_16_bit_colour(image)
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return np.asarray(upright)
    pixels = np.asarray(upright.convert("RGBA"))
    channel_count = 3 if pixels[..., 3].min() == 255 else 4
    if is_16_bit_colour:
        pixels = pixels.astype(np.uint16) << 8 | _decode_low_bytes(path)
    return pixels[..., :channel_count]


def _decode_low_bytes(path: Path) -> np.ndarray:
    """Return the low bytes of the 16-bit colour image at `path`, by decoding with swapped byte order."""
    with Image.open(path) as image:
        for index, tile in enumerate(image.tile):
            raw_mode = _get_raw_mode(tile.args)
            swapped = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
            args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            image.tile[index] = tile._replace(args=args)
        return np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))


def _get_raw_mode(decoder_args: object) -> str:
    return str(decoder_args[0] if isinstance(decoder_args, tuple) else decoder_args)
