"""`ideal-observer`: the `Observer` behind the agent interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.feedback import make_missing_privilege_error, read_labels
from agents.ideal.design import TaskDesign
from agents.ideal.observer import NO_LABEL, ObservedTrials, Observer
from agents.interface import Batch, Feedback, NumpyAgent
from wcst_env.common.fields import ValidatedDataclass
from wcst_env.datasets.sources import open_stimulus_set
from wcst_env.options import describe_task


@dataclass(frozen=True)
class IdealSettings(ValidatedDataclass):
    """The settings of `ideal-observer`. Each enables a source of information besides the rewards."""

    statistics: bool = True
    """Infer the rule also from the distribution of the images, which depends on it in a balanced block."""
    counting: bool = True
    """Use the number of trials, or of correct answers, to predict the end of a block."""


class IdealObserver(NumpyAgent):
    """`ideal-observer`, which passes each run's trials to an `Observer`, one at a time."""

    Settings = IdealSettings
    privileges = ("block", "factors", "rule")
    privileges_on_graphs = ("move", "node")
    sees_options = True
    cpu_batch = 16

    def __init__(self, batch: Batch, settings: IdealSettings) -> None:
        design = TaskDesign.from_options(vars(batch.options), describe_task(batch.options))
        self._observers = [Observer(design, settings.statistics, settings.counting) for _ in batch.seeds]
        factor_count = open_stimulus_set(batch.options.images).cells.shape[1]
        self._factors = np.full((len(batch), factor_count), -1)
        self._previous_labels = np.full(len(batch), NO_LABEL)
        self._hidden_state = {key: np.zeros(len(batch), np.int64) for key in ("block", "rule", "node")}

    def begin(self, feedback: Feedback) -> None:
        """Reset the observers for a new episode, and store its first trial's privileges."""
        for observer in self._observers:
            observer.reset_episode()
        self._previous_labels[:] = NO_LABEL
        self._store_privileges(feedback.privileged)

    def act(self, observations: Any) -> np.ndarray:
        """Return each observer's label for the privileged factors. `observations` is not used."""
        if self._factors[0, -1] < 0:
            raise make_missing_privilege_error("factors")
        columns = (self._factors, self._previous_labels, *self._hidden_state.values())
        # With a second axis of length 1, each run's row is a sequence of one trial.
        trials_by_run = map(ObservedTrials, *(column[:, None] for column in columns))
        self._actions = np.concatenate(
            [
                observer.predict_labels(trials)
                for observer, trials in zip(self._observers, trials_by_run, strict=True)
            ]
        )
        return self._actions.astype(np.int64)

    def observe(self, feedback: Feedback) -> None:
        """Store the labels that the rewards imply, and the next trial's privileges, for the next `act`."""
        self._previous_labels[:] = read_labels(feedback, self._actions)
        self._store_privileges(feedback.privileged)

    def diagnostics(self) -> Mapping[str, np.ndarray]:
        """Return `detected`, the number of switches that each observer detected in the last trial."""
        return {"detected": np.array([observer.switch_count for observer in self._observers], np.float32)}

    def state(self) -> Mapping[str, Any]:
        """Return the observers' states and the pending trial's inputs, under the keys of saved agents."""
        return {
            "observer": [observer.get_state() for observer in self._observers],
            "factors": self._factors,
            "heard": self._previous_labels,
            "told": self._hidden_state,
        }

    def _store_privileges(self, privileged: Mapping[str, Any]) -> None:
        self._factors[:] = privileged["factors"]
        for key, values in self._hidden_state.items():
            values[:] = privileged.get(key, 0)
