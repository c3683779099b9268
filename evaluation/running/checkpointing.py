"""Saving a batch's checkpoints between sequences, and resuming from them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agents.interface import BatchAgent
from agents.storage import state
from evaluation.running.recorder import Recorder
from evaluation.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint

_INTERVAL_TO_DURATION_RATIO = 30
"""The minimum ratio of the time between checkpoints to the time to write one, which bounds the overhead."""


class Checkpointer:
    """Saves and restores the state of `agent` and `recorder`, with one of `paths` for each run.

    Checkpoints are at least `min_interval` seconds apart. With 0, every call of `save_if_due` saves.
    """

    def __init__(
        self, paths: Sequence[Path], agent: BatchAgent, recorder: Recorder, min_interval: float
    ) -> None:
        self._paths = paths
        self._agent = agent
        self._recorder = recorder
        self._min_interval = min_interval
        self._due_time = time.monotonic() + min_interval

    def restore(self) -> None:
        """Restore the agent and the recorder, if all runs have a valid checkpoint at the same step."""
        checkpoints = [checkpoint for path in self._paths if (checkpoint := read_checkpoint(path))]
        if len(checkpoints) < len(self._paths) or len({checkpoint.step for checkpoint in checkpoints}) > 1:
            return
        state.restore_agent(self._agent, [checkpoint.agent_arrays for checkpoint in checkpoints])
        self._recorder.restore([checkpoint.log_arrays for checkpoint in checkpoints], checkpoints[0].columns)

    def save_if_due(self) -> None:
        """Checkpoint each unfinished run, if the interval has elapsed and `agent.state()` is not empty."""
        start_time = time.monotonic()
        if start_time < self._due_time:
            return
        agent_state = self._agent.state()
        if not agent_state:
            return
        recorder = self._recorder
        for index, path in enumerate(self._paths):
            if recorder.lengths[index]:  # a finished run waits for the others, and keeps its last checkpoint
                continue
            agent_arrays = state.copy_state(state.select_run(agent_state, index, len(self._paths)))
            checkpoint = Checkpoint(recorder.step, recorder.columns, agent_arrays, recorder.export_run(index))
            with suppress(OSError):  # a full disk may have free space again by the end of the run
                write_checkpoint(path, checkpoint)
        if self._min_interval:
            end_time = time.monotonic()
            duration = end_time - start_time
            self._due_time = end_time + max(self._min_interval, _INTERVAL_TO_DURATION_RATIO * duration)
