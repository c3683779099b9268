"""Checkpoint files. Each run has a separate one, so that it can resume in any batch."""

from dataclasses import dataclass, replace
from pathlib import Path

from agents.storage import tensor_files
from agents.storage.tensor_files import Arrays
from evaluation.storage.directories import get_checkpoint_directory
from evaluation.storage.metadata import RunMetadata
from wcst_env.common.errors import InputError

_FILE_KIND = "checkpoint"
_AGENT_PREFIX = "agent."
_LOG_PREFIX = "log."


@dataclass(frozen=True)
class Checkpoint:
    """The state of one run after `step` steps."""

    step: int
    columns: list[str]
    """The names of the log's columns, in order."""
    agent_arrays: Arrays
    log_arrays: Arrays


def get_checkpoint_path(output_directory: Path, metadata: RunMetadata) -> Path:
    """Return the path of the checkpoint of the run that `metadata` describes."""
    name = f"{_hash_without_edition(metadata)}-{metadata.edition}.safetensors"
    return get_checkpoint_directory(output_directory) / name


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically."""
    arrays = {_AGENT_PREFIX + name: array for name, array in checkpoint.agent_arrays.items()}
    arrays |= {_LOG_PREFIX + name: array for name, array in checkpoint.log_arrays.items()}
    tensor_files.write_file(
        path, _FILE_KIND, arrays, {"step": checkpoint.step, "columns": checkpoint.columns}
    )


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Return the checkpoint at `path`, or None if it is missing or damaged."""
    if not path.exists():
        return None
    try:
        arrays, header = tensor_files.read_file(path, _FILE_KIND)
    except InputError:
        return None
    return Checkpoint(
        header["step"],
        header["columns"],
        _select_by_prefix(arrays, _AGENT_PREFIX),
        _select_by_prefix(arrays, _LOG_PREFIX),
    )


def delete_checkpoints(output_directory: Path, metadata: RunMetadata) -> None:
    """Delete the checkpoints, in all editions, of the run that `metadata` describes."""
    for path in get_checkpoint_directory(output_directory).glob(f"{_hash_without_edition(metadata)}-*"):
        path.unlink(missing_ok=True)


def _hash_without_edition(metadata: RunMetadata) -> str:
    return replace(metadata, edition="").key


def _select_by_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
