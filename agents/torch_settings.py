"""Isolation of the built-in agents from the global torch settings of the program that calls them."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

_DEFAULT_PRECISIONS = {
    ("generic", "all"): "none",
    ("cuda", "all"): "none",
    ("mkldnn", "all"): "none",
    ("cuda", "matmul"): "none",
    ("cuda", "conv"): "tf32",
    ("cuda", "rnn"): "tf32",
    ("mkldnn", "matmul"): "none",
    ("mkldnn", "conv"): "none",
    ("mkldnn", "rnn"): "none",
}
"""torch's initial `fp32_precision` by (backend, operation). A parent entry precedes its children."""
_AGENT_METHODS = (
    *("__init__", "begin", "act", "observe", "predict_probability", "ponder", "state"),
    *("get_context", "set_context", "get_weights", "set_weights"),
)


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Apply torch's default grad mode, autocast state, device, dtype and float32 precision temporarily.

    It also works as a decorator. It does nothing if torch has not been imported.
    """
    if "torch" not in sys.modules:
        yield
        return
    import torch

    with _PROCESS_DEFAULTS, ExitStack() as thread_settings:
        if torch.is_inference_mode_enabled():
            thread_settings.enter_context(torch.inference_mode(False))
        if not torch.is_grad_enabled():
            thread_settings.enter_context(torch.enable_grad())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                thread_settings.enter_context(torch.autocast(device_type, enabled=False))
        if not torch.empty(0).is_cpu:
            thread_settings.enter_context(torch.device("cpu"))
        yield


def isolate_agent[T: type](cls: T) -> T:
    """Run the constructor and the `BatchAgent` methods that `cls` defines under `use_torch_defaults`.

    A constructor sets `self.uses_torch = False` if the instance computes with NumPy and Numba alone. Its
    methods then skip `use_torch_defaults`.
    """
    for name in _AGENT_METHODS:
        if name in vars(cls):
            setattr(cls, name, _isolate_method(vars(cls)[name]))
    return cls


def _isolate_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not getattr(self, "uses_torch", True):
            return method(self, *arguments, **keywords)
        with use_torch_defaults():
            return method(self, *arguments, **keywords)

    return call_method


def use_exact_convolutions() -> "_SharedOverride":
    """Return a context manager for deterministic cuDNN without TF32. Nest it in `use_torch_defaults`."""
    return _EXACT_CONVOLUTIONS


@contextmanager
def disable_onednn() -> Iterator[None]:
    """Disable oneDNN temporarily, because its set-up takes longer than a small convolution on a CPU."""
    import torch

    mkldnn: Any = torch.backends.mkldnn
    was_enabled, mkldnn.enabled = mkldnn.enabled, False
    try:
        yield
    finally:
        mkldnn.enabled = was_enabled


class _SharedOverride:
    """A re-entrant override of process-wide settings, which lasts until the last thread exits it.

    Each entry calls `apply_settings` with a stack, onto which it pushes the callbacks that undo its changes.
    """

    def __init__(self, apply_settings: Callable[[ExitStack], None]) -> None:
        self._apply_settings = apply_settings
        self._undo_stack = ExitStack()
        self._lock = threading.Lock()
        self.entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            self._apply_settings(self._undo_stack)
            self.entry_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.entry_count -= 1
            if self.entry_count == 0:
                self._undo_stack.close()


def _apply_exact_convolutions(undo_stack: ExitStack) -> None:
    import torch

    if _EXACT_CONVOLUTIONS.entry_count == 0:
        undo_stack.enter_context(
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        )


def _apply_process_defaults(undo_stack: ExitStack) -> None:
    """Reset torch's default dtype and float32 precisions, and push their restoration onto `undo_stack`.

    This also runs on nested entries, because importing a user's module may change those settings.
    """
    import torch

    if (dtype := torch.get_default_dtype()) != torch.float32:
        undo_stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
    if _EXACT_CONVOLUTIONS.entry_count == 0:
        _reset_precisions(undo_stack)


def _reset_precisions(undo_stack: ExitStack) -> None:
    """Reset `fp32_precision` and the two legacy flags, which torch requires to agree with it."""
    import torch

    # torch's public attributes cannot set ("mkldnn", "all"). A getter resolves inheritance, so it returns the
    # stored value only after the parent entries have been reset.
    for key, default in _DEFAULT_PRECISIONS.items():
        if (precision := torch._C._get_fp32_precision_getter(*key)) != default:
            undo_stack.callback(torch._C._set_fp32_precision_setter, *key, precision)
            torch._C._set_fp32_precision_setter(*key, default)

    if (matmul_precision := torch.get_float32_matmul_precision()) != "highest":
        set_flag = partial(_set_legacy_flag, torch.set_float32_matmul_precision, ("matmul",))
        undo_stack.callback(set_flag, matmul_precision)
        set_flag("highest")
    try:
        torch.backends.cudnn.allow_tf32  # noqa: B018
    except RuntimeError:  # the flag is False, which now disagrees with "tf32"
        set_flag = partial(_set_legacy_flag, torch._C._set_cudnn_allow_tf32, ("conv", "rnn"))
        undo_stack.callback(set_flag, False)
        set_flag(True)


def _set_legacy_flag(setter: Callable[[Any], None], operations: tuple[str, ...], value: object) -> None:
    """Call `setter(value)`, and revert its side effect on the `fp32_precision` of `operations`."""
    import torch

    setter(value)
    for (backend, operation), default in _DEFAULT_PRECISIONS.items():
        if operation in operations:
            torch._C._set_fp32_precision_setter(backend, operation, default)


_PROCESS_DEFAULTS = _SharedOverride(_apply_process_defaults)
_EXACT_CONVOLUTIONS = _SharedOverride(_apply_exact_convolutions)
