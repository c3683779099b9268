"""Convert any image to the size and value range that agents observe."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from wcst_env.factors import IMAGE_SHAPE

SIZE = IMAGE_SHAPE[:2]
DARK_LIMIT = 32
"""A set of 8-bit images is rescaled if all of its values are below this, as in a range of 0 to 1."""
_BACKGROUND = (128, 128, 128)
"""The RGB colour of padding and transparent regions. Both black and white drawings are visible on grey."""


class ValueRange(NamedTuple):
    """The pixel values that map to 0 and 255. One range applies to all images of a set."""

    black: float
    white: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> "ValueRange":
        """Return the smallest range that contains `values` and starts at 0 or below."""
        return cls(min(float(values.min()), 0), float(values.max()))

    def scale_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Map `pixels` linearly to uint8."""
        gain = 255 / (self.white - self.black or 1)
        return np.rint((pixels.astype(float) - self.black) * gain).astype(np.uint8)


def resize_image(image: Image.Image) -> np.ndarray:
    """Return an 8-bit `image` as (64, 64, 3) uint8, padded to keep its aspect ratio."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
    return np.asarray(ImageOps.pad(image.convert("RGB"), SIZE, Image.Resampling.LANCZOS, _BACKGROUND))
