"""The decoding of image files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.wcst_env.datasets.samples import (
    IMAGE_COUNT,
    KINDS,
    PIXELS,
    ROWS,
    format_table,
    get_fingerprint,
    read_images,
    write_images,
    write_table,
)
from wcst_env import InputError


def write_16_bit_colour_png(path, pixels):
    """Write `pixels` to `path` as a 16-bit RGB PNG, which Pillow cannot write."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)),
        b"IEND",
    ]
    body = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))


def test_images_are_upright_and_padded(directory):
    wide_image, exif = Image.new("RGB", (600, 300), "red"), Image.Exif()
    exif[0x0112] = 6  # rotated by 90 degrees
    wide_image.save(directory / "sub/0.png")
    wide_image.save(directory / "sub/1.png", "JPEG", exif=exif)
    Image.fromarray(np.full((9, 9), 200 * 256, np.uint16)).save(directory / "sub/2.png")
    Image.new("RGBA", (5, 5)).save(directory / "sub/3.png")
    wide_image.convert("P").resize((7, 7)).save(directory / "sub/4.png")
    images = read_images(directory, 5)
    red, grey = (255, 0, 0), (128, 128, 128)
    np.testing.assert_allclose(images[:, 32, 0], [red, grey, (200,) * 3, grey, red], atol=2)
    np.testing.assert_allclose(images[:2, 0, 32], [grey, red], atol=2)


@pytest.mark.parametrize(
    ("suffix", "dtype", "maximum", "channels"),
    [
        ("png", np.uint16, 1023, ()),
        ("png", np.uint16, 4095, ()),
        ("tif", np.uint16, 1023, ()),
        ("tif", np.uint16, 4095, ()),
        ("png", np.uint16, 1023, (3,)),
        ("png", np.uint8, 1, ()),
        ("png", np.uint8, 1, (3,)),
        ("tif", np.float32, 1, ()),
        ("tif", np.int32, 70_000, ()),
    ],
)
def test_low_range_files_match_npz(tmp_path, suffix, dtype, maximum, channels):
    images = (
        np.random.default_rng(0).integers(maximum + 1, size=(IMAGE_COUNT, 64, 64, *channels)).astype(dtype)
    )
    images[0] //= 2  # one range applies to the set, so this image stays darker
    names = [f"{index}.{suffix}" for index in range(IMAGE_COUNT)]
    if dtype == np.uint16 and channels:
        for name, pixels in zip(names, images, strict=True):
            write_16_bit_colour_png(tmp_path / name, pixels)
    else:
        write_images(tmp_path, names, images)
    write_table(tmp_path, format_table([("file", "kind"), *zip(names, KINDS, strict=True)]))
    np.savez(tmp_path / "set.npz", images=images, kind=KINDS)
    assert get_fingerprint(tmp_path) == get_fingerprint(tmp_path / "set.npz")
    actual = read_images(tmp_path) if channels else read_images(tmp_path)[..., 0]
    np.testing.assert_allclose(actual, images / images.max() * 255, atol=0.501)


def test_full_range_16_bit_files_keep_high_byte(directory):
    expected = get_fingerprint(directory)
    write_images(directory, [name for name, *_ in ROWS[1:]], PIXELS.astype(np.uint16) * 256 + 255)
    assert get_fingerprint(directory) == expected


def test_dark_drawings_on_transparent_background_are_not_rescaled(directory):
    images = np.zeros((IMAGE_COUNT, 64, 64, 4), np.uint8)
    images[:, :32] = 20, 20, 20, 255
    write_images(directory, [name for name, *_ in ROWS[1:]], images)
    assert read_images(directory)[0, [0, 63], 0, 0].tolist() == [20, 128]


def write_planar_tiff(path, colour, is_compressed):
    """Write one 16-bit RGB pixel, with a strip for each channel."""
    strips = [struct.pack("<H", value) for value in colour]
    strips = [zlib.compress(strip, 0) for strip in strips] if is_compressed else strips
    size = len(strips[0])
    data = struct.pack("<6H", 20, 20 + size, 20 + 2 * size, size, size, size) + b"".join(strips)
    tags = {256: 1, 257: 1, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 8, 277: 3, 279: 14, 284: 2}
    entries = (struct.pack("<HHII", tag, 3, 3 if tag in (273, 279) else 1, tags[tag]) for tag in tags)
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    path.write_bytes(header + data + struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4))


def test_low_range_planar_tiff_is_rescaled_or_rejected(directory):
    write_planar_tiff(directory / "sub/0.png", (1020, 400, 4), is_compressed=False)
    assert read_images(directory)[0, 0, 0].tolist() == [255, 100, 1]
    write_planar_tiff(directory / "sub/0.png", (1020, 400, 4), is_compressed=True)
    with pytest.raises(InputError, match=r"0\.png .*16-bit colour in separate planes"):
        read_images(directory)
