"""torchvision's networks as backbones, each cut into three stages."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from agents.torch_settings import use_torch_defaults
from agents.winn.network import WiNNModule, compute_backbone_checksum, make_blank_input
from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice

HUB_WEIGHTS = {
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
}
"""ImageNet weights on the Hugging Face Hub, each with its revision. Other networks use torchvision's."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STAGE_SIDES = (16, 8, 4)
"""The side of the feature map at the end of each stage, which equals that of the small CNN's layer."""


class ImageNetInput(nn.Module):
    """Rescales images in [-1, 1] to the input of a network's first layer.

    Args:
        mean: The mean of each channel that the network's preprocessing subtracts from pixels in [0, 1].
        std: The standard deviation of each channel, by which it then divides.
        transform_input: Whether to include the step of that name in GoogLeNet's and Inception's `forward`.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        transform_input: bool = False,
    ) -> None:
        super().__init__()
        offset, scale = _convert_normalization(mean, std)
        if transform_input:  # that step inverts ImageNet's normalisation, back to [-1, 1]
            imagenet_offset, imagenet_scale = _convert_normalization(IMAGENET_MEAN, IMAGENET_STD)
            scale = scale / imagenet_scale
            offset = offset - scale * imagenet_offset
        # The backbone's checksum in stored weights and agents covers the names and values of these buffers.
        self.register_buffer("mean", offset)
        self.register_buffer("deviation", scale)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


def _convert_normalization(mean: Sequence[float], std: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Convert `mean` and `std` for pixels in [0, 1] to tensors of shape (3, 1, 1) for pixels in [-1, 1]."""
    if len(mean) != 3 or len(std) != 3 or min(std) <= 0:
        raise InputError(f"mean and std must each have 3 values, with std above 0, not {mean} and {std}.")
    values = torch.tensor([[*mean], [*std]], dtype=torch.float32, device="cpu")[..., None, None]
    return 2 * values[0] - 1, 2 * values[1]


def restore_stored_normalization(model: WiNNModule, stored_checksum: str) -> None:
    """Set ImageNet's normalisation in `model` only if its backbone checksum then equals `stored_checksum`.

    Up to version 0.6.0, every torchvision network had that normalisation, and the weights files and saved
    agents of GoogLeNet, Inception and EfficientNetV2-L were trained with it.
    """
    for module in model.stages.modules():
        if isinstance(module, ImageNetInput):
            current = (module.mean, module.deviation)
            imagenet = ImageNetInput().to(module.mean)
            module.mean, module.deviation = imagenet.mean, imagenet.deviation
            if compute_backbone_checksum(model) != stored_checksum:
                module.mean, module.deviation = current


def cut(
    network: nn.Module, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> list[nn.Module]:
    """Cut a convolutional network, in the style of torchvision's, into three stages for WiNN.

    They end with the last feature maps of at least 16 x 16, 8 x 8 and 4 x 4. The first normalises its
    input, and each ends with a LayerNorm, like the paper's layers.

    Args:
        network: A chain of convolutional blocks.
        mean: The mean of each channel that the network's preprocessing subtracts from pixels in [0, 1]. The
            default is that of its weights if it comes from `imagenet_network`, and else ImageNet's.
        std: The standard deviation of each channel, with the same default.
    """
    normalization = ImageNetInput(
        getattr(network, "input_mean", IMAGENET_MEAN) if mean is None else mean,
        getattr(network, "input_std", IMAGENET_STD) if std is None else std,
        getattr(network, "transform_input", False),
    )
    channels = [0] * len(STAGE_SIDES)
    x = make_blank_input(network)
    stages: list[list[nn.Module]] = [[normalization.to(x)], [], []]
    for block in _iterate_blocks(network.eval()):
        try:
            with torch.no_grad():
                x = block(x)
        except (RuntimeError, ValueError, AssertionError):
            break
        if (
            not isinstance(x, Tensor)
            or x.ndim != 4
            or x.shape[2] != x.shape[3]
            or x.shape[3] < STAGE_SIDES[-1] - 1
        ):
            break
        stage = sum(x.shape[3] < side - 1 for side in STAGE_SIDES)  # unpadded pooling loses a row
        stages[stage].append(block)
        channels[stage] = x.shape[1]
    if not all(channels):
        raise InputError(
            f"{type(network).__name__} is not a plain chain of convolutional blocks, so it cannot be cut "
            "into stages. Give a function that returns your own list of stages as the backbone."
        )
    return [
        nn.Sequential(*blocks, nn.GroupNorm(1, channel_count, affine=False))
        for blocks, channel_count in zip(stages, channels, strict=True)
    ]


def _iterate_blocks(network: nn.Module) -> Iterator[nn.Module]:
    """Yield the children of `network` in order, with plain `nn.Sequential` containers flattened."""
    for child in network.children():
        # A subclass of Sequential may have its own forward, so it is not split.
        yield from _iterate_blocks(child) if type(child) is nn.Sequential else [child]


@use_torch_defaults()
def load_imagenet_stages(name: str) -> list[nn.Module]:
    """Return the stages of the classifier `name`. One that cannot be cut is rejected before its download."""
    from torchvision import models

    with _MetaAllocation(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        meta_network = models.get_model(_match_network_name(name))
    cut(meta_network.to("meta"))
    return cut(imagenet_network(name))


class _MetaAllocation(TorchFunctionMode):
    """Allocates layers' weights on the meta device. `torch.device("meta")` breaks RegNet's constructor."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        overrides = {"device": "meta"} if function is torch.empty else {}
        return function(*arguments, **(keywords or {}) | overrides)


def _match_network_name(name: str) -> str:
    from torchvision import models

    return match_choice(name, models.list_models(models), "backbone (there is no such file either)")


@use_torch_defaults()
def imagenet_network(name: str) -> nn.Module:
    """Return the torchvision classifier `name` with its ImageNet weights, which are downloaded on first use.

    Its attributes `input_mean` and `input_std` hold the normalisation that these weights expect.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision import models

    name = _match_network_name(name)
    default_weights = models.get_model_weights(name).DEFAULT
    try:
        if name in HUB_WEIGHTS:
            repository, revision = HUB_WEIGHTS[name]
            state_dict = load_file(hf_hub_download(repository, "model.safetensors", revision=revision))
            network = models.get_model(name)
            network.load_state_dict(state_dict)
        else:
            # torchvision would unpickle any object, so the file is first read with `weights_only`.
            default_weights.get_state_dict(check_hash=True, weights_only=True)
            network = models.get_model(name, weights=default_weights)
    except Exception as error:  # each library in the download raises its own types
        raise InputError(
            f"Could not download the ImageNet weights of {name} ({type(error).__name__}). They are needed "
            "once: run this again with a network connection."
        ) from error
    preprocessing = default_weights.transforms()  # the Hub's ResNets have the same normalisation
    network.input_mean, network.input_std = preprocessing.mean, preprocessing.std
    return network
