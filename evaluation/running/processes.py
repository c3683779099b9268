"""Starting worker processes, and calling functions in them to isolate user code."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched
from typing import Any

import loky
import psutil
from loky.backend.context import LokyContext

from agents.devices import get_cpu_count
from wcst_env.common.errors import InputError

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_WORKER_ENVIRONMENT = dict.fromkeys(_THREAD_COUNT_VARIABLES, "1") | {
    # loky would mistake a job's memory for a leak, and restart the worker with a warning.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    # glibc would return large temporary arrays to the system, and fault their pages in again at each step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_CONTEXT = LokyContext()
"""Once joblib is imported, its copy of loky is the default one, and each worker would import joblib too."""
_PARENT_POLL_SECONDS = 0.5
_message_queue: Any = None
"""In a worker process, the queue to its parent."""


def create_message_queue() -> Any:
    """Return a queue to pass to `create_process`, on which workers send messages to their parent."""
    return _CONTEXT.Queue()


def create_process(message_queue: Any = None) -> loky.ProcessPoolExecutor:
    """Return an executor with one single-threaded process, which exits if this process dies."""
    return loky.ProcessPoolExecutor(
        1,
        context=_CONTEXT,
        initializer=_initialise_worker,
        initargs=(message_queue, os.getpid()),
        env=_WORKER_ENVIRONMENT,
    )


def send_to_parent(message: Any) -> None:
    """Put `message` on the queue that `create_process` received. Call this in the worker process."""
    _message_queue.put(message)


def call_in_new_processes[T](
    function: Callable[..., T], argument_tuples: Sequence[tuple[Any, ...]], time_limit: float
) -> list[T]:
    """Return the results of `function` for `argument_tuples`, each computed in a process that then exits.

    Raise `InputError` if a process dies, or runs longer than `time_limit` seconds (0 for no limit).
    """
    results = []
    for chunk in batched(argument_tuples, get_cpu_count()):
        with ExitStack() as stack:
            futures = []
            for arguments in chunk:
                process = create_process()
                stack.callback(process.shutdown, kill_workers=True)
                futures.append(process.submit(function, *arguments))
            try:
                results += [future.result(time_limit or None) for future in futures]
            except loky.BrokenProcessPool as error:
                raise InputError(f"The process that imported your code died. {error}") from error
            except TimeoutError:
                raise InputError(
                    f"Importing your code takes longer than the time limit of {time_limit:g} seconds."
                ) from None
    return results


@contextmanager
def report_setup_errors(component_name: str) -> Iterator[None]:
    """Convert an exception from user code into an `InputError` with `component_name` and the traceback."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Your code raised an exception while the {component_name} was set up.\n{traceback.format_exc()}"
        ) from error


def _initialise_worker(message_queue: Any, parent_pid: int) -> None:
    global _message_queue
    _message_queue = message_queue
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    # A plug-in's processes are forked, because only then can they call the functions of a script or notebook.
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else None, force=True)
    # Buffered output would be lost when the worker is killed.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    threading.Thread(target=_exit_after_parent, args=(parent_pid,), daemon=True).start()


def _exit_after_parent(parent_pid: int) -> None:
    """Wait until the process `parent_pid` has ended, then kill this process and its children."""
    with suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)
