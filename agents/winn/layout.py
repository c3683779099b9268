"""The position of each layer's units along the second axis of the attention weights."""

import math
from collections.abc import Mapping

import numpy as np

from agents.backbone.small_cnn import SmallCNN
from wcst_env.common.errors import InputError
from wcst_env.common.validation import validate_integer

Layouts = Mapping[int, tuple[int, ...]]
"""For each modulated layer, in ascending order, the shape of its attention weights with the channels last."""


def get_small_cnn_layouts(backbone: SmallCNN) -> Layouts:
    """Return the layouts of `backbone` if every unit of every layer is modulated."""
    return {layer: (shape.side, shape.side, shape.channels) for layer, shape in enumerate(backbone.shapes)}


def compute_attention_columns(layouts: Layouts, layer: int) -> np.ndarray:
    """Return the attention column of each unit of `layer`, with the channels first."""
    layer = validate_integer(layer, "layer", 0, max(layouts))
    if layer not in layouts:
        raise InputError(f"Layer {layer} has no attention weights. The modulated layers are {list(layouts)}.")
    start = sum(math.prod(layout) for index, layout in layouts.items() if index < layer)
    columns = start + np.arange(math.prod(layouts[layer])).reshape(layouts[layer])
    return np.moveaxis(columns, -1, 0)
