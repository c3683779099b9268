"""WiNN's backbone with no modulation, as a fixed function from images to features."""

from functools import lru_cache
from typing import Any

import numpy as np

from agents.arrays import get_namespace
from agents.backbone.small_cnn import SmallCNN
from agents.torch_settings import use_torch_defaults
from wcst_env.common.errors import InputError
from wcst_env.common.validation import validate_integer
from wcst_env.factors import IMAGE_SHAPE

_CHUNK_SIZE = 256


def features(images: Any, layer: int = -1) -> Any:
    """Return the activity of the shipped backbone, which was trained without 3D Shapes or any rule.

    Args:
        images: (n, 64, 64, 3) uint8, as an array, or as a tensor on any device. One image is also accepted.
        layer: 0, 1 or 2, for 4,096, 2,048 or 1,024 units, in the order row, column, channel.

    Returns:
        (n, units) float32, or (units,) for one image. It is a tensor on the same device if `images` is one.
    """
    images = images if hasattr(images, "detach") else np.asarray(images)
    if tuple(images.shape) == IMAGE_SHAPE:
        return features(images[None], layer)[0]
    if tuple(images.shape[1:]) != IMAGE_SHAPE or not str(images.dtype).endswith("uint8") or not len(images):
        raise InputError(
            f"features takes uint8 images of shape (n, 64, 64, 3), not {images.dtype} {images.shape}."
        )
    validate_integer(layer, "layer", -3, 2)
    if isinstance(images, np.ndarray):
        return _load_shipped_backbone("cpu")(images, layer)
    import torch

    if images.device.type == "cpu":
        return torch.from_numpy(_load_shipped_backbone("cpu")(images.numpy(), layer))
    with use_torch_defaults():
        return _load_shipped_backbone(str(images.device))(images, layer)


@lru_cache
def _load_shipped_backbone(device: str) -> "FrozenBackbone":
    return FrozenBackbone(SmallCNN.load(), device)


class FrozenBackbone:
    """Computes the unmodulated activity of `backbone` with the kernels of `device`."""

    def __init__(self, backbone: SmallCNN, device: str = "cpu") -> None:
        from agents.kernels.dispatch import make_ops  # deferred, because it imports Numba or torch

        ops = make_ops(device)
        self._network = ops.make_network(backbone)
        self._unit_slices = backbone.unit_slices
        self._unmodulated = ops.make_array(np.ones((1, backbone.units)))
        self._zero_readout = ops.make_array(np.zeros((1, backbone.features + 1)))

    def __call__(self, images: Any, layer: int = -1) -> Any:
        """Return the activity (n, units) of `layer` for (n, 64, 64, 3) uint8 `images` on the device."""
        chunks = [
            self._compute_activity(images[i : i + _CHUNK_SIZE], layer)
            for i in range(0, len(images), _CHUNK_SIZE)
        ]
        return get_namespace(images).concat(chunks)

    def _compute_activity(self, images: Any, layer: int) -> Any:
        first = self._network.compute_first_layer(images)
        if self._unit_slices[layer].start == 0:
            return first
        return self._network.forward(first, self._unmodulated, self._zero_readout).features[
            :, self._unit_slices[layer]
        ]
