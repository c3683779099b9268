"""A user's npz file."""

import gymnasium as gym
import numpy as np
import pytest

from tests.wcst_env.datasets.samples import (
    ENV_ID,
    IMAGE_COUNT,
    KINDS,
    PIXELS,
    SIZES,
    get_fingerprint,
    read_images,
)
from wcst_env import InputError, Options

RGB_PIXELS = np.stack([PIXELS] * 3, -1)


@pytest.mark.parametrize("images", [PIXELS, PIXELS[..., None], RGB_PIXELS, np.stack([PIXELS] * 3, 1)])
def test_npz_of_any_layout_equals_directory(directory, tmp_path, images):
    np.savez_compressed(tmp_path / "set.npz", images=images, kind=KINDS, size=np.array(SIZES, float))
    assert get_fingerprint(tmp_path / "set.npz") == get_fingerprint(directory)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fortran_order_loads(tmp_path, save):
    images = np.random.default_rng(0).integers(256, size=(300, 64, 64, 3), dtype=np.uint8)
    save(tmp_path / "set.npz", images=np.asfortranarray(images), kind=np.arange(300) % 3)
    np.testing.assert_array_equal(read_images(tmp_path / "set.npz", 300), images)


def test_byte_strings_are_utf_8(tmp_path):
    np.savez(tmp_path / "set.npz", images=PIXELS, kind=[kind.encode() for kind in KINDS])
    assert Options(images=tmp_path / "set.npz").rules == ("kind=black and white", "kind=bär", "kind=cat")


@pytest.mark.parametrize(
    ("images", "expected"),
    [(PIXELS / 230 * 16, [0, 55, 255]), ((PIXELS > 100).astype(np.uint8), [0, 0, 255])],
)
def test_other_value_ranges_are_rescaled(tmp_path, images, expected):
    np.savez(tmp_path / "set.npz", images=images, labels=KINDS)
    assert read_images(tmp_path / "set.npz")[[0, 5, 23], 0, 0, 0].tolist() == expected


def test_trailing_zeros_do_not_distinguish_values(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, images=PIXELS, size=["1.50", "2.25"] * 12, mixed=["1.5", "1.50", "2"] * 8)
    assert Options(images=path, rules=["size=1.5", "size=2.250"]).rules == ("size=1.50", "size=2.25")
    with pytest.raises(InputError, match=r"'mixed' has '1\.5' for images\[0\] and '1\.50' for images\[1\]"):
        Options(images=path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "kind": KINDS}, "Name the array of images"),
        ({"images": PIXELS.reshape(IMAGE_COUNT, -1), "kind": KINDS}, r"shape \(n, height, width\)"),
        ({"images": PIXELS, "kind": np.array(KINDS, object)}, "pickle"),
        ({"images": PIXELS, "kind": KINDS[1:]}, "one value for each of the 24"),
        ({"images": PIXELS * np.nan, "kind": KINDS}, "NaN"),
        ({"images": PIXELS, "kind": KINDS, "split": ["a"] * IMAGE_COUNT}, r"images\[0\] has 'a'"),
        ({"images": PIXELS, "kind": KINDS, "split": ["train"] * 23 + ["test"]}, "1 test images .* none"),
        (None, "Save it again"),
    ],
)
def test_invalid_npz_is_reported(tmp_path, arrays, message):
    if arrays:
        np.savez(tmp_path / "set.npz", **arrays)
    else:
        (tmp_path / "set.npz").write_text("not images")
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, images=tmp_path / "set.npz")
