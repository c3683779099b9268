"""Selection of the backend for an architecture and its settings."""

from collections.abc import Sequence

from agents.storage.tensor_files import Arrays
from agents.winn.architecture import Architecture
from agents.winn.backends.protocol import Backend
from agents.winn.settings import PaperSettings, WiNNSettings
from wcst_env.common.plugins import Part


def uses_kernels(architecture: Architecture, settings: WiNNSettings) -> bool:
    """Return whether `settings` allow the kernels, and these implement the network and its optimiser."""
    is_sgd = str(_get_context_optimiser(settings)).casefold() == "sgd"
    return settings.kernels and is_sgd and architecture.supports_kernels


def make_backend(
    architecture: Architecture, settings: WiNNSettings, weights: Sequence[Arrays], device: str, seed: int
) -> Backend:
    """Return a backend on `device` with a run for each entry of `weights`. `seed` seeds a model's noise."""
    # The imports are deferred, so that the kernels do not load torch.
    if architecture.small_cnn and uses_kernels(architecture, settings):
        from agents.winn.backends.kernels import KernelBackend

        return KernelBackend(architecture.small_cnn, weights, settings.slow_rate, device)
    from agents.winn.backends.autograd import AutogradBackend

    model = architecture.build_model(weights[0])
    return AutogradBackend(model, weights, settings.slow_rate, device, _get_context_optimiser(settings), seed)


def _get_context_optimiser(settings: WiNNSettings) -> Part:
    """Return the setting `context_optimiser`, or "sgd" for `winn-recall`, which takes no context steps."""
    return settings.context_optimiser if isinstance(settings, PaperSettings) else "sgd"
