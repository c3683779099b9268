"""The subdirectories of an output directory in which runs and command records are stored."""

from contextlib import AbstractContextManager
from pathlib import Path

from wcst_env.common.files import lock_file


def get_runs_directory(output_directory: Path) -> Path:
    """Return the directory of the logs and the failure records."""
    return output_directory / "runs"


def get_checkpoint_directory(output_directory: Path) -> Path:
    """Return the directory of the checkpoints of unfinished runs."""
    return get_runs_directory(output_directory) / "checkpoints"


def get_training_root(output_directory: Path) -> Path:
    """Return the directory of the weights that user code trains, with a subdirectory per training key."""
    return get_runs_directory(output_directory) / ".trained"


def get_records_directory(output_directory: Path) -> Path:
    """Return the directory in which commands record their editions and seeds."""
    return get_runs_directory(output_directory) / ".commands"


def lock_output_directory(output_directory: Path) -> AbstractContextManager[None]:
    """Return the lock under which a command updates the records and the report in `output_directory`."""
    return lock_file(get_records_directory(output_directory) / "lock")
