"""The exception for invalid input, and the message for a missing optional library."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An invalid option, name, action or file. The command line prints it without a traceback."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import inside the block into an `InputError` that says to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install it from the project's directory: pip install '.[{extra}]'"
        ) from error
