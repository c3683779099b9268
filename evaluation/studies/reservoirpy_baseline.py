"""ReservoirPy's reservoir and RLS readout on the trajectory task, without the overhead of the runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from agents.reservoir import network
from agents.reservoir.settings import ReservoirSettings, RlsSettings
from evaluation.tasks.trajectory import ENV_ID
from trajectory_env import Options, curves
from trajectory_env.schedule import build_schedule
from wcst_env.common.errors import require_extra

NAME = "ReservoirPy RLS"


@dataclass(frozen=True)
class ReservoirPySettings:
    """The baseline's hyperparameters, which default to those of `esn-rls`.

    The field names are columns of `trajectory_efficiency.csv`.
    """

    alpha: float = RlsSettings.prior
    forgetting: float = RlsSettings.discount
    leak: float = ReservoirSettings.leak
    spectral_radius: float = ReservoirSettings.spectral_radius


@dataclass(frozen=True)
class TargetCurve:
    """The target of the run with one seed and one orientation."""

    seed: int
    orientation: float
    points: np.ndarray
    """The first period of the target, with shape (period, 2)."""


def import_nodes() -> ModuleType:
    """Return `reservoirpy.nodes`, or raise an InputError that names the extra to install."""
    with require_extra("benchmark"):
        import reservoirpy.nodes
    return reservoirpy.nodes


def generate_targets(seeds: Sequence[int], orientations: Sequence[float]) -> list[TargetCurve]:
    """Return the environment's triangle for each combination of `seeds` and `orientations`."""
    pairs = list(product(seeds, orientations))
    env: Any = gym.make_vec(ENV_ID, len(pairs))
    _, info = env.reset(
        seed=[seed for seed, _ in pairs], options={"orientation": [orientation for _, orientation in pairs]}
    )
    points = [info["target"]]
    for _ in range(env.options.period - 1):
        *_, info = env.step(np.zeros((len(pairs), 2)))
        points.append(info["target"])
    return [TargetCurve(*pair, curve) for pair, curve in zip(pairs, np.stack(points, axis=1), strict=True)]


def measure_closed_loop_nmse(settings: ReservoirPySettings, target: TargetCurve, options: Options) -> float:
    """Run the baseline on `target` with the phase lengths of `options`, and return its closed-loop NMSE.

    The reservoir's weights are those that the built-in agents sample from `target.seed`.
    """
    nodes = import_nodes()
    reservoir_settings = ReservoirSettings(leak=settings.leak, spectral_radius=settings.spectral_radius)
    weights = network.sample_reservoir(target.seed, reservoir_settings).weights
    reservoir = nodes.Reservoir(W=weights[:-3].T, Win=weights[-2:].T, bias=weights[-3], lr=settings.leak)
    # The readout is far more accurate with a constant input than with its own bias term.
    readout = nodes.RLS(alpha=settings.alpha, forgetting=settings.forgetting, fit_bias=False)
    feedback_shares = build_schedule(options).share
    targets = target.points[np.arange(len(feedback_shares)) % len(target.points)]

    # Under full feedback the inputs are known in advance, so ReservoirPy can process them in one call.
    first_fit_step = max(options.washout, 1)
    forced_step_count = options.washout + options.nudging
    states = np.hstack([reservoir.run(targets[:forced_step_count]), np.ones((forced_step_count, 1))])
    readout.partial_fit(states[first_fit_step - 1 : -1], targets[first_fit_step:forced_step_count])

    state = states[-1].copy()
    actions = np.zeros_like(targets)
    for step in range(forced_step_count, len(feedback_shares)):
        position = actions[step] = readout.step(state).clip(-1, 1)
        share = feedback_shares[step]
        if share:
            readout.partial_fit(state[None], targets[None, step])
            position = share * targets[step] + (1 - share) * position
        state[:-1] = reservoir.step(position)
    errors = np.nan_to_num(actions, nan=1.0) - targets
    closed_loop_mse = float((errors[feedback_shares == 0] ** 2).sum(axis=1).mean())
    return closed_loop_mse / curves.compute_variance(target.points)
