"""WiNN's equations as a torch module (Sommers et al., 2025).

    x[l] = stage[l](x[l-1]) * (1 + W_attn[l] c)

In the paper, a stage is ReLU(LayerNorm(W_cnn[l] x)), and a linear readout of the last layer gives the answer.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from agents.storage import tensor_files
from wcst_env.common.errors import InputError
from wcst_env.common.tensors import convert_tensor
from wcst_env.factors import IMAGE_SHAPE


class LayerActivity(NamedTuple):
    """One layer's values for n images. The tensors have the shape (n, channels, rows, columns)."""

    features: Tensor
    """The stage's output, before the context acts on it."""
    modulation: Tensor
    """The modulated value of an activity of 1. In the paper this is the factor `1 + W_attn c`."""
    activity: Tensor
    """The modulated output, which the next layer receives."""


class WiNNModule(nn.Module):
    """The computation of `agents.winn.model.WiNN`, which documents the arguments and attributes.

    The backends and the pretraining build on this class, and `WiNN.pretrained` builds on them.
    """

    def __init__(
        self,
        stages: Sequence[nn.Module],
        context_size: int = 32,
        modulation: str = "unit",
        modulated_layers: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages).requires_grad_(False).eval()
        self.stages.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # as the images are
        blank_input = make_blank_input(self.stages)
        self.context_size = context_size
        self.shapes = _compute_output_shapes(self.stages, blank_input)
        self.modulated_layers = _resolve_layer_indices(modulated_layers, len(self.stages))
        # Units are stored by row, then column, then channel. A channel's weight is shared by its positions.
        self.attention_layouts = {
            layer: (*(spatial_shape if modulation == "unit" else [1] * len(spatial_shape)), channels)
            for layer, (channels, *spatial_shape) in enumerate(self.shapes)
            if layer in self.modulated_layers
        }
        self._layouts = list(self.attention_layouts.values())
        self.attention = nn.Parameter(blank_input.new_zeros(context_size, sum(map(math.prod, self._layouts))))
        self.readout = nn.Parameter(blank_input.new_zeros(math.prod(self.shapes[-1]) + 1))

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of all modules except the frozen stages, whose statistics must not change."""
        super().train(mode)
        self.stages.eval()
        return self

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        """Return the logits (n,), which are positive for "follows the rule".

        Args:
            images: (n, 64, 64, 3) uint8.
            context: (n, context size), or (context size,) for all images.
        """
        *_, (_, _, activity) = self.layers(images, context)
        return self.read_out(activity)

    def layers(self, images: Any, context: Any) -> Iterator[tuple[Tensor, Tensor | None, Tensor]]:
        """Yield (features, attention, activity) of each stage for `images` under `context`.

        `forward` and `activity` call this; override it to change the forward pass. `attention` is
        None for a layer that is not modulated.
        """
        images = torch.as_tensor(images, device=self.attention.device)
        context = torch.as_tensor(context, dtype=self.attention.dtype, device=self.attention.device)
        if (
            images.shape[1:] != IMAGE_SHAPE
            or images.dtype != torch.uint8
            or context.shape[-1] != self.context_size
        ):
            raise InputError(
                f"WiNN takes uint8 images (n, 64, 64, 3) and contexts (n, {self.context_size}), not "
                f"{images.dtype} {tuple(images.shape)} and {tuple(context.shape)}."
            )
        parts = (context @ self.attention).split([math.prod(layout) for layout in self._layouts], dim=-1)
        attention = {
            layer: part.reshape(-1, *layout).movedim(-1, 1)
            for layer, part, layout in zip(self.modulated_layers, parts, self._layouts, strict=True)
        }
        x = images.permute(0, 3, 1, 2).to(context.dtype).div_(127.5).sub_(1)
        for layer, stage in enumerate(self.stages):
            features = stage(x)
            x = self.modulate(features, attention[layer]) if layer in attention else features
            yield features, attention.get(layer), x

    def modulate(self, features: Tensor, attention: Tensor) -> Tensor:
        """Return `features * (1 + attention)`, where `attention` is `W_attn c` in a broadcastable shape."""
        return features * (1 + attention)

    def read_out(self, activity: Tensor) -> Tensor:
        """Return the logits (n,) for the last layer's `activity`."""
        return activity.movedim(1, -1).flatten(1) @ self.readout[:-1] + self.readout[-1]

    def activity(self, images: Tensor, context: Tensor) -> list[LayerActivity]:
        """Return each layer's activity and modulation, for the same arguments as `forward`."""
        layers = []
        for features, attention, activity in self.layers(images, context):
            modulation = torch.ones_like(features)
            if attention is not None:
                modulation = self.modulate(modulation, attention)
            layers.append(LayerActivity(features, modulation, activity))
        return layers

    def slow_weights(self) -> dict[str, Tensor]:
        """Return the trainable parameters, by name."""
        return {name: weights for name, weights in self.named_parameters() if weights.requires_grad}

    def load_slow_weights(self, arrays: Mapping[str, Any]) -> Self:
        """Copy `arrays` into the parameters of the same names, and return the model."""
        with torch.no_grad():
            for name, values in arrays.items():
                self.get_parameter(name).copy_(torch.as_tensor(values))
        return self


def compute_backbone_checksum(model: WiNNModule) -> str:
    """Return the checksum of the parameters and buffers of `model.stages`, which stored files record."""
    tensors = model.stages.state_dict()
    return tensor_files.compute_checksum({name: convert_tensor(values) for name, values in tensors.items()})


def make_blank_input(network: nn.Module) -> Tensor:
    """Return zeros of shape (1, 3, 64, 64), with the dtype and the device of the parameters of `network`."""
    return next(network.parameters(), torch.empty(0)).new_zeros(1, 3, *IMAGE_SHAPE[:2])


def _compute_output_shapes(stages: nn.ModuleList, x: Tensor) -> list[tuple[int, ...]]:
    shapes = []
    for layer, stage in enumerate(stages):
        input_shape = tuple(x.shape)
        try:
            x = stage(x)
            shapes.append(tuple(x.shape[1:]))
        except (RuntimeError, ValueError, AttributeError) as error:
            raise InputError(
                f"Stage {layer} of the backbone must map a tensor of shape {input_shape} to a tensor: {error}"
            ) from error
    return shapes


def _resolve_layer_indices(indices: Sequence[int], layer_count: int) -> list[int]:
    """Return `indices` as sorted, distinct, non-negative indices, or all layers if it is empty."""
    if not all(-layer_count <= index < layer_count for index in indices):
        raise InputError(
            f"modulated_layers={list(indices)} is invalid: the backbone has layers 0 to {layer_count - 1}."
        )
    return sorted({index % layer_count for index in indices or range(layer_count)})
