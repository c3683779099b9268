"""A Numba version of `renderer.sum_layers`. Its single pass over each image takes a fifth of the time."""

from typing import Any

import numpy as np
from numpy import int16

from wcst_env.common.compiling import inline_kernel, make_kernel_decorator
from wcst_env.rendering.tables import FRACTION_BITS


@make_kernel_decorator("wcst_env.rendering.render_kernel", "wcst_env.rendering.tables")
def sum_layers(bands: Any, layers: Any, factors: Any, images: Any) -> None:
    """Render the (n, 6) `factors` into the (n, 64, 64, 3) uint8 `images`."""
    buffer = np.empty(3 * bands.shape[1], np.uint8)  # the compiler vectorises writes only to a local array
    for index, scene in enumerate(factors):
        surfaces = layers[scene[3], scene[4], scene[5]]
        floor, wall, solid = surfaces[0, scene[0]], surfaces[1, scene[1]], surfaces[2, scene[2]]
        for band, pixels in enumerate(images[index].reshape(layers.shape[-1], -1)):
            red = bands[floor[0, band]], bands[wall[0, band]], bands[solid[0, band]]
            green = bands[floor[1, band]], bands[wall[1, band]], bands[solid[1, band]]
            blue = bands[floor[2, band]], bands[wall[2, band]], bands[solid[2, band]]
            for i in range(bands.shape[1]):
                values = _sum_pixel(red, i), _sum_pixel(green, i), _sum_pixel(blue, i)
                buffer[3 * i], buffer[3 * i + 1], buffer[3 * i + 2] = values
            for i in range(len(buffer)):
                pixels[i] = buffer[i]


@inline_kernel
def _sum_pixel(layers: Any, i: int) -> Any:
    """Return the sum of the three `layers` at pixel `i`, converted from fixed point and clipped to a byte."""
    total = int16(int16(layers[0][i] + layers[1][i] + layers[2][i]) >> FRACTION_BITS)
    return min(max(total, int16(0)), int16(255))
