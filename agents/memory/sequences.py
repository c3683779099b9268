"""Repeating sequences of random vectors, to train and test a memory on. Shapes are (batch, time, size)."""

import torch
from torch import Tensor


def sample_repeating_sequences(
    generator: torch.Generator, periods: Tensor, is_ambiguous: Tensor, step_count: int, size: int
) -> Tensor:
    """Return `step_count` standard normal vectors that repeat with `periods` (batch,), each <= `step_count`.

    Where `is_ambiguous` (batch,) is true, one element for every ten positions (at least one) occurs twice in
    a period, so that its successor depends on its predecessor.
    """
    batch_size = len(periods)
    periods = periods[:, None]
    positions = torch.arange(step_count, device=periods.device)
    order = (_sample_uniform(generator, batch_size, step_count) + 2 * (positions >= periods)).argsort()
    duplicate_counts = torch.where(is_ambiguous[:, None], (periods // 10).clamp(min=1), 0)
    order = torch.where(order < duplicate_counts, order + duplicate_counts, order)
    elements = _sample_normal(generator, batch_size, step_count, size)
    return _gather_elements(elements, order.gather(1, positions % periods))


def add_context_noise(generator: torch.Generator, elements: Tensor, presentations: int) -> Tensor:
    """Return `presentations` repetitions of `elements`, with drift, shuffles, skips and duplicates."""
    batch_size, period, size = elements.shape
    repeat_count = presentations + 1  # missed switches consume extra elements

    # A rule's context drifts between presentations, and all rules share a component.
    drift_scale = 0.4 * _sample_uniform(generator, batch_size, 1, 1, 1)
    drift = drift_scale * _sample_normal(generator, batch_size, repeat_count, period, size)
    shared_scale = 0.6 * _sample_uniform(generator, batch_size, 1, 1, 1)
    shared = shared_scale * _sample_normal(generator, batch_size, 1, 1, size)
    contexts = (elements[:, None] + drift.cumsum(1) + shared).flatten(1, 2)

    # A tenth of the presentations are shuffled.
    sort_keys = _sample_uniform(generator, batch_size, repeat_count, period)
    is_shuffled = _sample_uniform(generator, batch_size, repeat_count, 1) < 0.1
    starts = period * torch.arange(repeat_count, device=elements.device)
    order = (torch.where(is_shuffled, sort_keys, 0).argsort(stable=True) + starts[:, None]).flatten(1)

    # A missed switch skips an element, and a false alarm repeats one.
    error_rate = 0.08 * _sample_uniform(generator, batch_size, 1)
    draws = _sample_uniform(generator, batch_size, presentations * period)
    strides = 1 + (draws < error_rate).long() - (draws > 1 - error_rate).long()
    positions = (strides.cumsum(1) - strides[:, :1]).clamp(max=repeat_count * period - 1)

    scale = 0.04 * 8 ** _sample_uniform(generator, batch_size, 1, 1)
    return scale * _gather_elements(contexts, order.gather(1, positions))


def score_recall(predictions: Tensor, sequences: Tensor, period: int) -> Tensor:
    """Return whether each prediction is nearest to its target among the first `period` elements.

    Entry t of the (batch, time) result scores element t. The first has no prediction, so it is false.
    """
    elements = sequences[:, :period]
    nearest = _gather_elements(elements, torch.cdist(predictions[:, :-1], elements).argmin(-1))
    return torch.nn.functional.pad((nearest == sequences[:, 1:]).all(-1), (1, 0))


def _sample_uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def _sample_normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def _gather_elements(elements: Tensor, indices: Tensor) -> Tensor:
    return elements.take_along_dim(indices[..., None], dim=1)
