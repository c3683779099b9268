"""The format of weights, saved agents and checkpoints: safetensors with a version and a checksum."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from agents.storage import migrations
from wcst_env.common.errors import InputError
from wcst_env.common.files import write_atomically
from wcst_env.common.hashing import hash_bytes

FORMAT = 4
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "weights"
Arrays = dict[str, np.ndarray]
_FORMAT_HINTS = {
    "backbone": "Such files come from `wcst pretrain backbone`. For a torchvision network, give its "
    "name, as in backbone='resnet18', or a function that loads your file and returns its stages."
}
"""For a kind of file, advice to append to the error about a file in a foreign format."""


def compute_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """Return a hash of the names and bytes of `arrays`, which does not depend on their order."""
    return hash_bytes(*(part for name in sorted(arrays) for part in (name.encode(), arrays[name].tobytes())))


def write_file(
    path: str | Path, kind: str, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]
) -> None:
    """Write `arrays` and the JSON-serialisable `metadata` to `path` atomically, as a file of `kind`."""
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "kind": kind, "checksum": compute_checksum(contiguous), "about": metadata}
    write_atomically(
        Path(path).expanduser(), safetensors.numpy.save(contiguous, {"wcst": json.dumps(header)})
    )


def read_file(path: str | Path, kind: str) -> tuple[Arrays, dict[str, Any]]:
    """Return the arrays and metadata of the `kind` file at `path`, migrated to the current format."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            header = json.loads((file.metadata() or {})["wcst"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"Cannot read {path} as a {kind} file ({error}). Check the path.") from error
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a complete {kind} file of this project. {_FORMAT_HINTS.get(kind, '')}".strip()
        ) from error
    if header["format"] > FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a newer release. Upgrade to open it.")
    if header["kind"] != kind:
        raise InputError(f"{path} is a {header['kind']} file, but a {kind} file is needed here.")
    if header["checksum"] != compute_checksum(arrays):
        raise InputError(f"{path} is corrupt: its checksum does not match. Restore it or make it again.")
    return migrations.migrate_contents(header["format"], kind, arrays, header["about"])
