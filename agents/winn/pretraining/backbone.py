"""Pretraining the backbone: by classifying images, or by distillation from ResNet-18."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from agents.backbone.small_cnn import PARAMETER_NAMES, SmallCNN, compute_layer_shapes
from agents.backbone.stages import build_stages
from agents.devices import resolve_device
from agents.storage import tensor_files
from agents.torch_settings import use_torch_defaults
from agents.winn.backbones import HUB_WEIGHTS
from agents.winn.pretraining import images as image_sources
from agents.winn.pretraining.fitting import minimise_loss
from agents.winn.pretraining.options import BackboneTraining


@use_torch_defaults()
def pretrain_backbone(training: BackboneTraining) -> tensor_files.Arrays:
    """Train a small CNN under a temporary linear head, write it to `training.out`, and return its weights."""
    device = resolve_device(training.device)
    rng = np.random.default_rng(training.seed)
    shapes = compute_layer_shapes(training.channels, training.kernels, training.strides)
    initial_cnn = SmallCNN.make_random(shapes, rng)
    loss_function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    if training.data is None:
        teacher = image_sources.load_teacher()
        images = image_sources.draw_collages(training.pictures, np.random.default_rng(training.seed))
        targets = image_sources.compute_teacher_features(teacher, images, device)
        output_count = targets.shape[1]
        loss_function = functional.mse_loss
        data_name = f"distilled from {HUB_WEIGHTS[image_sources.TEACHER][0]}"
    else:
        read_data = (
            image_sources.read_image_directory if training.data.is_dir() else image_sources.read_miniecoset
        )
        images, targets = read_data(training.data)
        output_count = targets.max() + 1
        loss_function = functional.cross_entropy
        data_name = training.data.name

    network = nn.Sequential(*build_stages(initial_cnn)).to(device)
    head = torch.zeros(output_count, initial_cnn.features, device=device, requires_grad=True)
    bias = torch.zeros(output_count, device=device, requires_grad=True)

    def compute_loss() -> torch.Tensor:
        indices = rng.integers(len(images), size=training.batch)
        inputs = image_sources.convert_to_input(torch.from_numpy(images[indices]).to(device))
        features = network(inputs).movedim(1, -1).flatten(1)
        outputs = functional.linear(features, head, bias)
        return loss_function(outputs, torch.tensor(targets[indices], device=device))

    parameters = [*network.parameters(), head, bias]
    loss = minimise_loss(parameters, compute_loss, training.steps, training.rate, "Pretraining")
    arrays = {
        f"{name}{index}": getattr(stage, name).numpy(force=True)
        for index, stage in enumerate(network)
        for name in PARAMETER_NAMES
    }
    metadata = {key: value for key, value in vars(training).items() if key != "out"}
    tensor_files.write_file(training.out, "backbone", arrays, metadata | {"data": data_name, "loss": loss})
    return arrays
