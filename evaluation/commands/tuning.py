"""`wcst tune-detector`: an Optuna search for the switch detector's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from agents.devices import Device
from agents.winn.recipes import DetectorSettings, RecipeName
from wcst_env.common.errors import require_extra
from wcst_env.common.fields import Between, ValidatedDataclass

FIRST_SEED = 1000
"""The first tuning seed. Studies report seeds from 0, so the two sets are disjoint."""


@dataclass(frozen=True)
class DetectorTuningOptions(ValidatedDataclass):
    """Find the rho, threshold and epsilon that give the detector its highest F1 score.

    The losses of winn-rnn-fw-detect are recorded once, with its default settings, and each candidate is
    scored on them.
    """

    recipe: RecipeName = "thorough"
    pretraining: Literal["pretrained", "untrained"] = "pretrained"
    block_length: tuple[int, ...] = (100, 800)
    """The block lengths to tune for. The score is the mean over them."""
    pause: Annotated[int, Between(0, 1_000_000)] = 20
    """The number of images after a detection during which the detector is disabled."""
    trials: Annotated[int, Between(1, 100_000)] = 120
    """The number of candidates to evaluate."""
    seeds: int = 4
    sequences: int = 10
    device: Device = "auto"
    jobs: int = 0
    """The number of worker processes. 0 means one for each core."""
    out: Path = Path("results/tuning")
    """The output directory of the recorded runs."""


@dataclass(frozen=True)
class _LossRecording:
    """The loss on each trial of one run, and the indices of the trials at which the rule switched."""

    losses: list[float]
    switch_indices: np.ndarray


def tune_detector(options: DetectorTuningOptions) -> dict[str, float]:
    """Print and return the `rho`, `threshold` and `epsilon` with the highest mean F1 score."""
    with require_extra("tune"):
        import optuna

    recordings = _record_losses(options)

    def evaluate_candidate(trial: Any) -> float:
        settings = DetectorSettings(
            rho=trial.suggest_float("rho", 0.002, 0.5, log=True),
            threshold=trial.suggest_float("threshold", 1, 50, log=True),
            epsilon=trial.suggest_float("epsilon", 1e-3, 1, log=True),
            pause=options.pause,
        )
        return float(np.mean([_compute_f1(settings, recording) for recording in recordings]))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(evaluate_candidate, options.trials, show_progress_bar=True)
    settings = ", ".join(f"{name}={value:.3g}" for name, value in study.best_params.items())
    settings += f", pause={options.pause}, recipe={options.recipe!r}, pretraining={options.pretraining!r}"
    print(f"F1 {study.best_value:.3f} with winn-rnn-fw-detect({settings})")
    return study.best_params


def _record_losses(options: DetectorTuningOptions) -> list[_LossRecording]:
    from evaluation import experiment

    results = experiment.run(
        agents=["winn-rnn-fw-detect"],
        recipe=options.recipe,
        pretraining=options.pretraining,
        seeds=options.seeds,
        first_seed=FIRST_SEED,
        env={"order": "fixed", "sequences": options.sequences},
        sweep={"env.block_length": list(options.block_length)},
        device=options.device,
        jobs=options.jobs,
        out=options.out,
    )
    logs = [run.log(["loss", "switched"]) for run in results.whole().runs]
    return [_LossRecording(log["loss"].tolist(), np.flatnonzero(log["switched"])) for log in logs]


def _compute_f1(settings: DetectorSettings, recording: _LossRecording) -> float:
    """Return the F1 score of a detector with `settings` on `recording`.

    A switch is a true positive if it is detected within `DETECTION_WINDOW` trials.
    """
    from agents.winn.detectors import LossDetector
    from evaluation.measures.wcst import DETECTION_WINDOW

    detected = np.array(list(map(LossDetector(settings), recording.losses)))
    hit_count = sum(detected[start : start + DETECTION_WINDOW].any() for start in recording.switch_indices)
    return 2 * hit_count / (detected.sum() + len(recording.switch_indices))
