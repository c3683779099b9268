"""Pretraining by the learning routine: an untrained WiNN performs the task at the default rates."""

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import trange

from agents.kernels.loss import compute_logistic_loss
from agents.storage.tensor_files import Arrays
from agents.winn.architecture import Architecture
from agents.winn.backends.selection import make_backend
from agents.winn.pretraining.options import AttentionTraining
from agents.winn.recipes import RECIPES
from agents.winn.routine import FastSlowRoutine
from agents.winn.settings import PaperSettings
from wcst_env import Options
from wcst_env.schedule import Episode, Schedule
from wcst_env.trial_buffer import take_trials

_EPISODE_INDEX = 2**32
"""The pretraining episode's index. No experiment uses it, so no seed is tested on its training images."""


@threadpool_limits.wrap(1)  # a sum split over threads would round differently
def pretrain_by_routine(
    training: AttentionTraining, architecture: Architecture, device: str
) -> tuple[Arrays, float]:
    """Return the slow weights after shuffled sequences of the rules, and the last sequence's mean loss."""
    settings = PaperSettings()
    rng = np.random.default_rng([training.seed, 2])
    initial_weights = architecture.sample_weights(
        rng, training.attention_sd, RECIPES["thorough"].readout_range
    )
    backend = make_backend(architecture, settings, [initial_weights], device, training.seed)
    routine = FastSlowRoutine(backend, settings.context_rate, settings.max_context_steps)

    options = Options(
        rules=tuple(sorted(set(training.rules))), sequences=training.sequences, images=training.images
    )
    schedule = Schedule(options, pretraining=True)
    episode = Episode(schedule, training.seed, _EPISODE_INDEX)
    source = schedule.stimulus_set.source
    losses = np.zeros((options.blocks, options.block_length))
    for block in trange(options.blocks, desc="Pretraining by the routine", leave=False, mininterval=1):
        trials = take_trials(schedule, [episode], options.block_length)
        images = source(trials["factors"][:, 0])
        for trial, (image, label) in enumerate(zip(images[:, None], trials["label"] > 0, strict=True)):
            losses[block, trial] = compute_logistic_loss(backend.forward(image), label)[0]
            routine.learn_images(label)
    return backend.get_weights(0), float(losses[-options.blocks_per_sequence :].mean())
