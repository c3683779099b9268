"""The slow weights that a run starts from: untrained, read from a file, or pretrained on demand."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agents.devices import get_cpu_count, is_gpu
from agents.interface import Batch, Task
from agents.storage import user_training, weight_cache
from agents.storage.tensor_files import Arrays
from agents.winn.architecture import WEIGHTS_KIND, Architecture
from agents.winn.backends.protocol import Backend
from agents.winn.backends.selection import make_backend
from agents.winn.pretraining.options import AttentionTraining
from agents.winn.recipes import RECIPES
from agents.winn.settings import NetworkSettings, PaperSettings, WiNNSettings
from wcst_env import DEFAULT_RULES
from wcst_env.common.errors import InputError
from wcst_env.common.fields import build_dataclass
from wcst_env.datasets.sources import open_image_source, validate_pretraining_rules

_MAX_LARGE_BACKBONE_STEPS = 1200
_SAVED_CHECKSUM_KEYS = ("routine.backbone", "run.routine.backbone")
"""The keys of the backbone's checksum in a saved state of the paper's agents, and of `winn-recall`."""


def build_initial_backend(batch: Batch, settings: WiNNSettings) -> Backend:
    """Return a backend for the runs of `batch`, with their initial weights and contexts of 0."""
    architecture = Architecture(settings, get_saved_backbone_checksum(batch))
    if (
        batch.saved_state
        and not settings.weights
        and (placeholders := _make_placeholder_weights(architecture))
    ):
        weights = [placeholders] * len(batch)
    else:
        # A batch on a GPU leaves the CPU cores idle, so its seeds are pretrained in parallel.
        weights = load_initial_weights(architecture, settings, batch.task, batch.seeds, is_gpu(batch.device))
    return make_backend(architecture, settings, weights, batch.device, batch.seeds[0])


def build_initial_model(settings: Mapping[str, Any], seed: int, images: str, default_class: type) -> Any:
    """Return the torch module that an agent with `settings` and `seed` starts from, on `images`."""
    validated = build_dataclass(PaperSettings, settings, "setting of WiNN")
    rules = validate_pretraining_rules(images, validated.pretraining_rules or DEFAULT_RULES)
    architecture = Architecture(validated, default_class=default_class)
    (weights,) = load_initial_weights(
        architecture, validated, Task("wcst", rules=rules, images=images), [seed]
    )
    return architecture.build_model(weights)


def get_saved_backbone_checksum(batch: Batch) -> str:
    """Return the backbone's checksum in `batch.saved_state`, or "" for a new agent."""
    for key in _SAVED_CHECKSUM_KEYS:
        if key in batch.saved_state:
            return batch.saved_state[key].tobytes().decode("latin-1")
    return ""


def validate_weights(batch: Batch, settings: WiNNSettings) -> None:
    """Raise `InputError` if the model or the `weights` file of `settings` is invalid. Pretrain nothing."""
    architecture = Architecture(settings)
    if settings.weights:
        load_initial_weights(architecture, settings, batch.task, batch.seeds)
    elif not architecture.supports_kernels:
        architecture.compute_probe_logits({})


def load_initial_weights(
    architecture: Architecture,
    settings: WiNNSettings,
    task: Task,
    seeds: Sequence[int],
    parallel: bool = False,
) -> list[Arrays]:
    """Return the slow weights for each of `seeds`, pretraining on `task` in threads if `parallel`."""
    if settings.pretraining == "untrained":
        if settings.weights:
            raise InputError(
                f"pretraining='untrained' conflicts with weights={settings.weights!r}. Remove one of the two."
            )
        readout_range = settings.readout_range
        if readout_range is None:
            readout_range = RECIPES[settings.recipe].readout_range
        return [
            architecture.sample_weights(
                np.random.default_rng([seed, 1]), settings.attention_sd, readout_range
            )
            for seed in seeds
        ]
    if settings.weights:
        return [_read_weights_file(settings.weights, architecture, task)] * len(seeds)
    # Pretraining seed 0 gives the shared weights, so those of `own_weights` start at 1.
    pretraining_seeds = [seed + 1 if settings.own_weights else 0 for seed in seeds]
    distinct_seeds = sorted(set(pretraining_seeds))
    load_weights = partial(_load_or_pretrain_weights, architecture, settings, task)
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        results = pool.map(load_weights, distinct_seeds) if parallel else map(load_weights, distinct_seeds)
        weights_by_seed = dict(zip(distinct_seeds, results, strict=True))
    return [weights_by_seed[seed] for seed in pretraining_seeds]


def _make_placeholder_weights(architecture: Architecture) -> Arrays | None:
    """Return weights for a saved state to overwrite, or None if loading needs the true initial weights.

    It needs them if a stage has slow weights, because the saved checksum covers their initial values.
    """
    weights = architecture.sample_weights(np.random.default_rng(0), 0, 0)
    return None if any(name.startswith("stages.") for name in weights) else weights


def _read_weights_file(path: str, architecture: Architecture, task: Task) -> Arrays:
    """Return the weights in `path`, after checking that they were made for `architecture` and `task`."""
    expected_metadata = architecture.describe_weights(task.rules, task.images)
    weights, metadata = weight_cache.load_weights_file(path, WEIGHTS_KIND, expected_metadata)
    if architecture.has_user_code and not _matches_stored_logits(architecture, weights, metadata):
        raise InputError(
            f"{path} was made for a model of the same name that computed other logits. Pretrain again, or "
            "omit the setting weights to pretrain on demand."
        )
    return weights


def _matches_stored_logits(architecture: Architecture, weights: Arrays, metadata: Mapping[str, Any]) -> bool:
    """Return whether `weights` fit `architecture` and reproduce the probe logits stored in `metadata`."""
    expected = architecture.sample_weights(np.random.default_rng(0), 0, 0)
    if expected.keys() != weights.keys() or any(expected[k].shape != weights[k].shape for k in expected):
        return False
    logits = architecture.compute_probe_logits(weights)
    return np.allclose(logits, metadata.get("logits", np.nan), rtol=1e-3, atol=1e-2)


def _load_or_pretrain_weights(
    architecture: Architecture, settings: WiNNSettings, task: Task, seed: int
) -> Arrays:
    """Return the shipped or cached weights for `seed`, or pretrain them on the CPU for any device."""
    options = {"seed": seed} | _get_pretraining_options(architecture, settings)
    key = architecture.describe_weights(task.rules, task.images) | options

    def pretrain_weights(path: Path) -> None:
        from agents.winn.pretraining.attention import pretrain_attention

        network: Any = {
            field.name: getattr(settings, field.name) for field in dataclasses.fields(NetworkSettings)
        }
        pretrain_attention(
            AttentionTraining(out=path, rules=task.rules, images=task.images, **network | options)
        )
        if open_image_source(task.images).fingerprint != key["images"]:
            raise InputError(f"The images {task.images} changed during pretraining. Run the command again.")

    if architecture.has_user_code:
        return user_training.load_or_train_weights(
            WEIGHTS_KIND, [key, architecture.code_hashes], pretrain_weights
        )[0]
    return weight_cache.load_or_train_cached_weights(WEIGHTS_KIND, key, pretrain_weights)[0]


def _get_pretraining_options(architecture: Architecture, settings: WiNNSettings) -> dict[str, Any]:
    """Return the options of `AttentionTraining` that the recipe and `settings` determine."""
    if settings.pretraining_sequences:
        return {"sequences": settings.pretraining_sequences}
    recipe = RECIPES[settings.recipe]
    step_count = recipe.steps if architecture.small_cnn else min(recipe.steps, _MAX_LARGE_BACKBONE_STEPS)
    return {
        "steps": settings.pretraining_steps or step_count,
        "context_noise": recipe.noise if settings.pretraining_noise is None else settings.pretraining_noise,
        "images_per_rule": 8 if architecture.small_cnn else 4,
    }
