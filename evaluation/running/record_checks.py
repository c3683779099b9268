"""Validation of `Config.record`: each name must be a vector of some agent, within the size limit."""

from collections.abc import Sequence
from pathlib import Path

from evaluation.running.recorder import check_recording_size
from evaluation.running.runs import Run
from evaluation.storage import logs
from wcst_env.common.errors import InputError


class RecordChecker:
    """Raises `InputError` if one of `names` is not a vector of any of `runs`.

    Built-in agents declare their vectors, so without a user's agent the constructor raises the error. A
    user's agent may report a vector in some runs only, so `inspect_log` raises it only after it has read the
    logs of all runs of users' agents.
    """

    def __init__(self, names: Sequence[str], runs: Sequence[Run]) -> None:
        self._names = names
        self._available_names: set[str] = set()
        self._unread_log_count = sum(not run.agent.spec.builtin for run in runs)
        if not names:
            return
        for run in runs:
            check_recording_size(run.agent.recorded_size, run.scenario.step_count, run.agent.spec.label)
            self._available_names.update(run.agent.vector_sizes)
        self._check_names()

    def inspect_log(self, run: Run, path: Path) -> None:
        """Read the vector names of the log at `path`, and check `names` again. Call this once per `run`."""
        if run.agent.spec.builtin or self._available_names.issuperset(self._names):
            return
        self._unread_log_count -= 1
        self._available_names.update(logs.read_vector_names(path))
        self._check_names()

    def _check_names(self) -> None:
        missing = [name for name in self._names if name not in self._available_names]
        if missing and not self._unread_log_count:
            raise InputError(
                f"record names {missing[0]!r}, but no agent of this command has such a vector. Their vectors "
                f"are: {', '.join(sorted(self._available_names)) or 'none'}. Numbers are always logged."
            )
