"""The network that an agent's settings describe. For the paper's network, nothing here imports torch."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from agents.backbone.small_cnn import SmallCNN
from agents.storage import tensor_files
from agents.storage.tensor_files import Arrays
from agents.torch_settings import use_torch_defaults
from agents.winn.layout import Layouts, get_small_cnn_layouts
from agents.winn.settings import NetworkSettings, WiNNSettings
from wcst_env.common import plugins
from wcst_env.common.errors import InputError
from wcst_env.datasets.sources import open_image_source
from wcst_env.factors import IMAGE_SHAPE

WEIGHTS_KIND = "attention"
"""The kind of the tensor files that hold slow weights."""
_PROBE_IMAGE_COUNT = 4
_GLOBAL_GENERATOR_LOCK = threading.RLock()


@contextmanager
def seed_global_generator(seed: int) -> Iterator[None]:
    """Seed torch's global generator, from which modules draw initial weights and noise, and restore it."""
    import torch

    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Architecture:
    """Builds and describes the model of `settings`. The torch module is constructed on first use.

    Args:
        settings: The agent's or the pretraining's settings.
        saved_checksum: The backbone checksum in the state of the agent that is being loaded, if any.
        default_class: The model's class if `settings.model` is empty. By default it is `WiNNModule`.

    Attributes:
        small_cnn: The backbone if it is the shipped one or a file from `wcst pretrain backbone`, else None.
    """

    def __init__(
        self, settings: NetworkSettings, saved_checksum: str = "", default_class: type | None = None
    ) -> None:
        self.settings = settings
        self._saved_checksum = saved_checksum
        self._default_class = default_class
        backbone = settings.backbone
        is_name = isinstance(backbone, str) and backbone.isidentifier() and not os.path.isfile(backbone)  # noqa: PTH113
        self.small_cnn = None if is_name or plugins.is_code(backbone) else SmallCNN.load(backbone)

    @property
    def supports_kernels(self) -> bool:
        """Whether the network is the paper's, with layers of any shape, which the kernels implement."""
        if not self.small_cnn or self.settings.model or self.settings.modulation != "unit":
            return False
        if not self.settings.modulated_layers:
            return True
        return len(self._template.modulated_layers) == len(self.small_cnn.shapes)

    @property
    def has_user_code(self) -> bool:
        """Whether the model or backbone is the user's, so that equal metadata do not imply equal outputs."""
        return bool(self.settings.model) or plugins.is_code(self.settings.backbone)

    @cached_property
    def code_hashes(self) -> list[str]:
        """The `plugins.hash_code` of the user's model and backbone."""
        parts = (self.settings.model, self.settings.backbone)
        return [plugins.hash_code(part) for part in parts if plugins.is_code(part)]

    @cached_property
    def attention_layouts(self) -> Layouts:
        """The shape of each modulated layer's part of the attention weights."""
        if self.small_cnn and self.supports_kernels:
            return get_small_cnn_layouts(self.small_cnn)
        return self._template.attention_layouts

    @property
    def unit_count(self) -> int:
        """The number of units in all layers, modulated or not."""
        return self.small_cnn.units if self.small_cnn else sum(map(math.prod, self._template.shapes))

    def build_model(self, weights: Arrays) -> Any:
        """Return a new torch module with the slow weights `weights`."""
        template = self._template  # before the next line, because it may be the first to import torch
        with use_torch_defaults():
            return deepcopy(template).load_slow_weights(weights)

    def sample_weights(self, rng: np.random.Generator, attention_sd: float, readout_range: float) -> Arrays:
        """Return untrained slow weights: normal attention, and a uniform readout with a bias of 0.

        The weights that a subclass adds keep their initial values from its constructor.
        """
        if self.small_cnn and self.supports_kernels:
            model_weights = None
            attention_shape = (self.settings.context_size, self.small_cnn.units)
            feature_count = self.small_cnn.features
        else:
            model_weights = self._template.slow_weights()
            attention_shape = self._template.attention.shape
            feature_count = len(self._template.readout) - 1
        attention = rng.normal(0, attention_sd, attention_shape)
        readout = np.append(rng.uniform(-1, 1, feature_count) * readout_range, 0)
        sampled = {"attention": attention.astype(np.float32), "readout": readout.astype(np.float32)}
        if not model_weights:
            return sampled
        return {name: sampled.get(name, values.detach().numpy()) for name, values in model_weights.items()}

    def describe_weights(self, rules: Sequence[str], images: str) -> dict[str, Any]:
        """Return the metadata that identify this network's weights, pretrained on `rules` and `images`."""
        task_metadata = {"rules": sorted(set(rules)), "images": open_image_source(images).fingerprint}
        return task_metadata | self._metadata

    def compute_probe_logits(self, weights: Arrays) -> np.ndarray:
        """Return the logits of 4 fixed images under `weights`, as a fingerprint of a user's model."""
        import torch
        from threadpoolctl import threadpool_limits

        model = self.build_model(weights)
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(_PROBE_IMAGE_COUNT, *IMAGE_SHAPE), dtype=np.uint8)
        contexts = rng.normal(size=(_PROBE_IMAGE_COUNT, self.settings.context_size)).astype(np.float32)
        with threadpool_limits(1), use_torch_defaults(), seed_global_generator(0):
            logits = model(torch.from_numpy(images), torch.from_numpy(contexts))
        if logits.shape != (len(images),):
            raise InputError(
                f"For {len(images)} images, the model must return logits of shape ({len(images)},), not "
                f"{tuple(logits.shape)}."
            )
        return logits.detach().numpy()

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        """The description of the network in a file of slow weights."""
        if self.small_cnn and self.supports_kernels:
            layers = list(range(len(self.small_cnn.shapes)))
        else:
            layers = self._template.modulated_layers
        if self.small_cnn:
            checksum = self.small_cnn.checksum
        else:
            from agents.winn.network import compute_backbone_checksum

            checksum = compute_backbone_checksum(self._template)
        return {
            "backbone": checksum,
            "context_size": self.settings.context_size,
            "model": type(self._template).__name__ if self.settings.model else "WiNN",
            "modulation": self.settings.modulation,
            "modulated_layers": layers,
        }

    @cached_property
    def _template(self) -> Any:
        """The module as its constructor returns it, which `build_model` copies."""
        from agents.winn import backbones

        settings = self.settings
        model_class = self._load_model_class()
        if plugins.is_code(settings.backbone):
            plugins.load_code(settings.backbone)  # importing it may change torch's global settings
        with use_torch_defaults(), seed_global_generator(0):
            stages = self._build_stages()
            model = model_class(stages, settings.context_size, settings.modulation, settings.modulated_layers)
            if not self.small_cnn and (checksum := self._read_stored_checksum()):
                backbones.restore_stored_normalization(model, checksum)
            return model.eval()

    def _read_stored_checksum(self) -> str:
        """Return the backbone checksum of the saved agent or the `weights` file, or "" without either."""
        if self._saved_checksum:
            return self._saved_checksum
        if isinstance(self.settings, WiNNSettings) and self.settings.weights:
            return tensor_files.read_file(self.settings.weights, WEIGHTS_KIND)[1].get("backbone", "")
        return ""

    def _load_model_class(self) -> Any:
        """Return the class that `settings.model` names, or a `functools.partial` of it, or the default."""
        from agents.winn.network import WiNNModule

        setting = self.settings.model
        if not setting:
            return self._default_class or WiNNModule
        factory = plugins.load_code(setting) if plugins.is_code(setting) else setting
        model_class = getattr(factory, "func", factory)
        if not isinstance(model_class, type) or not issubclass(model_class, WiNNModule):
            raise InputError(
                f"model must be a subclass of WiNN, as a class or as FILE.py:CLASS, not {factory!r}."
            )
        return factory

    def _build_stages(self) -> Sequence[Any]:
        from torch import nn

        from agents.backbone.stages import build_stages
        from agents.winn import backbones

        backbone = self.settings.backbone
        if self.small_cnn:
            return build_stages(self.small_cnn)
        if not plugins.is_code(backbone):
            return backbones.load_imagenet_stages(backbone)
        stages = None if isinstance(backbone, nn.Module) else plugins.load_code(backbone)()
        if not isinstance(stages, list | tuple | nn.Sequential | nn.ModuleList) or not len(stages):
            raise InputError(
                f"The backbone {backbone!r} must be a function that returns a list of torch modules."
            )
        return list(stages)
