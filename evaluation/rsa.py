"""Representational similarity analysis of the contexts at the end of each block.

An RDM (representational dissimilarity matrix) is square, with one row for each block in chronological order.
Fits use each pair of different blocks once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wcst_env.common.errors import InputError


@dataclass(frozen=True)
class Fit:
    """The joint regression of one RDM on all hypothesis RDMs."""

    r_squared: float
    unique_variance: dict[str, float]
    """For each hypothesis, the decrease in R squared when it is omitted."""


def rdm(contexts: ArrayLike) -> np.ndarray:
    """Return 1 - Pearson's r for each pair of rows of `contexts`, whose shape is (blocks, context size).

    The correlation of a constant row, such as a zero context, is undefined. Its distance is 1 from every
    varying row, as if uncorrelated, and 0 from other constant rows.
    """
    rows = np.asarray(contexts, dtype=float)
    if rows.ndim != 2 or rows.size == 0 or not np.isfinite(rows).all():
        raise InputError(f"contexts must be a finite (blocks, context size) array; got shape {rows.shape}.")
    unit_rows = _standardise_rows(rows)
    is_constant = ~unit_rows.any(axis=1)
    distances = np.clip(1 - unit_rows @ unit_rows.T, 0, 2)
    distances[np.ix_(is_constant, is_constant)] = 0
    np.fill_diagonal(distances, 0)
    return distances


def hypotheses(rules: ArrayLike, sequences: ArrayLike) -> dict[str, np.ndarray]:
    """Return the rule, repetition and temporal RDMs, given each block's entry in `rules` and `sequences`."""
    rule, sequence = np.asarray(rules), np.asarray(sequences)
    if rule.ndim != 1 or rule.shape != sequence.shape:
        raise InputError(
            f"rules and sequences must both have shape (blocks,), not {rule.shape} and {sequence.shape}."
        )
    time = np.linspace(0, 1, len(rule))
    return {
        "rule": (rule[:, None] != rule).astype(float),
        "repetition": (sequence[:, None] != sequence).astype(float),
        "temporal": np.abs(time[:, None] - time),
    }


def fit(observed: ArrayLike, models: Mapping[str, np.ndarray]) -> Fit:
    """Regress the RDM `observed` on `models` and a constant. For a constant RDM, every result is 0."""
    pairs = _standardise_rows(_extract_pairs([observed, *models.values()]))
    target, predictors = pairs[0], pairs[1:].T

    def compute_r_squared(design: np.ndarray) -> float:
        return float(np.square(design @ np.linalg.lstsq(design, target)[0]).sum())

    r_squared = compute_r_squared(predictors)
    unique_variance = {
        name: max(r_squared - compute_r_squared(np.delete(predictors, column, axis=1)), 0.0)
        for column, name in enumerate(models)
    }
    return Fit(r_squared, unique_variance)


def noise_ceiling(rdms: Iterable[ArrayLike]) -> np.ndarray:
    """Return an R squared for each of `rdms`, one per seed. Their mean is the upper noise ceiling.

    Each value is the squared correlation of one RDM with the mean of all standardised RDMs, itself included.
    Rows must correspond across seeds, as they do under a fixed block order.
    """
    pairs = _standardise_rows(_extract_pairs(rdms))
    return np.square(pairs @ _standardise_rows(pairs.mean(axis=0)))


def _extract_pairs(rdms: Iterable[ArrayLike]) -> np.ndarray:
    """Return the entries above the diagonal of each RDM, with shape (RDMs, pairs)."""
    matrices = [np.asarray(matrix, dtype=float) for matrix in rdms]
    shapes = sorted({matrix.shape for matrix in matrices})
    if len(shapes) != 1 or len(shapes[0]) != 2 or not shapes[0][0] == shapes[0][1] >= 2:
        raise InputError(f"RDMs must share one square shape with at least two rows; got shapes {shapes}.")
    if not all(np.isfinite(matrix).all() for matrix in matrices):
        raise InputError("An RDM contains NaN or infinity. Compute it with `rdm`, whose result is finite.")
    return np.stack([matrix[np.triu_indices(len(matrix), 1)] for matrix in matrices])


def _standardise_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` with mean 0 and norm 1, so that dot products are correlations. Constant rows become 0."""
    centred = rows - rows.mean(axis=-1, keepdims=True)
    norms = np.linalg.norm(centred, axis=-1, keepdims=True)
    # Centring a constant row leaves rounding error, which must not be normalised to unit length.
    is_varying = norms > 1e-12 * np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.divide(centred, norms, out=np.zeros_like(centred), where=is_varying)
