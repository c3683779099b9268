"""A small labelled set, and functions that write and inspect it."""

import numpy as np
from PIL import Image

from wcst_env.datasets.sources import open_image_source, open_stimulus_set

ENV_ID = "WCST3DShapes-v0"
IMAGE_COUNT = 24
KINDS = ["cat", "black and white", "bär"] * 8
SIZES = [1, 1, 2, 2] * 6
SPLITS = ["train"] * 18 + ["test"] * 6
ROWS = [("file", "kind", "size"), *((f"sub/{i}.png", KINDS[i], str(SIZES[i])) for i in range(IMAGE_COUNT))]
PIXELS = np.arange(IMAGE_COUNT, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2) * 10
"""The grey level of an image is ten times its index."""


def format_table(rows=ROWS, delimiter=",", line_end="\n"):
    return "".join(delimiter.join(row) + line_end for row in rows)


def add_column(name, values, rows=ROWS):
    return [(*row, str(value)) for row, value in zip(rows, [name, *values], strict=True)]


def write_table(directory, text):
    (directory / "labels.csv").write_text(text, encoding="utf-8")


def write_images(directory, names, images=PIXELS):
    for name, pixels in zip(names, images, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name)


def get_fingerprint(path):
    return open_image_source(str(path)).fingerprint


def read_images(path, count=IMAGE_COUNT):
    return open_image_source(str(path))(np.arange(count)[:, None])


def get_split_indices(path, pretraining=False):
    return set(open_stimulus_set(str(path), pretraining).cells[:, -1].tolist())
