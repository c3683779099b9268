"""HDF5 support, which is optional because h5py has no build for some versions of Python."""

from pathlib import Path
from types import ModuleType

from wcst_env.common.errors import InputError

_SUFFIXES = (".h5", ".hdf5")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def import_h5py(file_name: Path | str) -> ModuleType:
    """Return h5py, or raise an InputError that says that `file_name` needs it."""
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"{file_name} is an HDF5 file, and reading it needs h5py ({error}). Run `pip install h5py`. If "
            "h5py has no build for this version of Python, use Python 3.14. No other format needs h5py."
        ) from error
    return h5py


def is_hdf5_file(path: Path) -> bool:
    """Return whether the file at `path` has an HDF5 extension or starts with the HDF5 signature."""
    if path.suffix.casefold() in _SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return file.read(len(_SIGNATURE)) == _SIGNATURE
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
