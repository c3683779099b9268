"""Pretraining of the slow weights: attention and readout."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from agents.devices import resolve_device
from agents.kernels.numba_network import NumbaNetwork
from agents.storage import tensor_files
from agents.torch_settings import use_torch_defaults
from agents.winn.architecture import WEIGHTS_KIND, Architecture, seed_global_generator
from agents.winn.pretraining import on_kernels
from agents.winn.pretraining.by_routine import pretrain_by_routine
from agents.winn.pretraining.fitting import minimise_loss
from agents.winn.pretraining.options import AttentionTraining
from wcst_env.common import notation
from wcst_env.datasets.samplers import sample_balanced_scenes
from wcst_env.datasets.sources import open_stimulus_set


@use_torch_defaults()
def pretrain_attention(training: AttentionTraining) -> tensor_files.Arrays:
    """Train the slow weights, write them to `training.out`, and return them.

    The contexts are discarded, so that an agent must infer its own.
    """
    architecture = Architecture(training)
    device = resolve_device(training.device)
    pretrain = pretrain_by_routine if training.sequences else _pretrain_rules_jointly
    weights, loss = pretrain(training, architecture, device)
    metadata = {
        key: notation.convert_to_literal(value) for key, value in vars(training).items() if key != "out"
    }
    metadata |= architecture.describe_weights(training.rules, training.images)
    metadata |= {"loss": loss, "logits": architecture.compute_probe_logits(weights).tolist()}
    tensor_files.write_file(training.out, WEIGHTS_KIND, weights, metadata)
    return weights


def _pretrain_rules_jointly(
    training: AttentionTraining, architecture: Architecture, device: str
) -> tuple[tensor_files.Arrays, float]:
    """Train on all rules together, each under a fixed context. Return the slow weights and the loss."""
    stimulus_set = open_stimulus_set(training.images, pretraining=True)
    rules = [stimulus_set.parse_rule(name) for name in sorted(set(training.rules))]
    rng = np.random.default_rng([training.seed, 2])
    contexts = training.context_norm * _sample_directions(len(rules), training.context_size, rng)
    contexts = contexts.repeat(training.images_per_rule, axis=0)
    initial_weights = architecture.sample_weights(rng, training.attention_sd, 1)
    if "readout" in initial_weights:
        initial_weights["readout"] /= (len(initial_weights["readout"]) - 1) ** 0.5
    model = forward = architecture.build_model(initial_weights).to(device)
    if device == "cpu" and architecture.small_cnn and architecture.supports_kernels:
        forward = partial(on_kernels.compute_logits, NumbaNetwork(architecture.small_cnn), model)

    def compute_loss() -> torch.Tensor:
        scenes = [sample_balanced_scenes(stimulus_set, rule, training.images_per_rule, rng) for rule in rules]
        labels = np.concatenate([rule(factors) for rule, factors in zip(rules, scenes, strict=True)])
        images = torch.from_numpy(stimulus_set.source(np.concatenate(scenes))).to(device)
        noisy_contexts = torch.tensor(rng.normal(contexts, training.context_noise), device=device).float()
        logits = forward(images, noisy_contexts)
        return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(labels))

    # Only a user's model can draw noise, and the seeding takes a lock that would serialise threads.
    with seed_global_generator(training.seed) if architecture.has_user_code else nullcontext():
        final_loss = minimise_loss(
            model.slow_weights().values(),
            compute_loss,
            training.steps,
            training.rate,
            "Pretraining attention",
        )
    return {name: values.numpy(force=True) for name, values in model.slow_weights().items()}, final_loss


def _sample_directions(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return (`count`, `size`) unit vectors: orthogonal if count <= size, and else nearly orthogonal."""
    left, _, right = np.linalg.svd(rng.normal(size=(count, size)), full_matrices=False)
    directions = left @ right
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
