"""RDMs of the contexts at the end of each block of stored runs, and their fits to the hypotheses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from evaluation import rsa
from evaluation.results import Results, StoredRun
from evaluation.storage import logs

MAX_SEQUENCES = 10
MAX_BLOCKS = 1_200
"""The maximum number of blocks in an RDM, whose size is quadratic. Later sequences are omitted."""
_MIN_BLOCKS = 3
HYPOTHESES = ("rule", "repetition", "temporal")


@dataclass(frozen=True)
class Representation:
    """The RDM of one run's contexts, and its fit."""

    run: StoredRun
    rdm: np.ndarray
    """(blocks, blocks). If `is_aligned`, the blocks of every sequence are sorted into one order of rules.

    The same pairs of rows then share a rule or a sequence in every seed, so RDMs can be averaged over seeds.
    Under a fixed order the rows are chronological.
    """
    is_aligned: bool
    """False if the sequences are not permutations of one order, as on a walk. Rows are then in time order."""
    sequences: int
    """The number of sequences in `rdm`."""
    fit: rsa.Fit
    """The fit of `HYPOTHESES` to the RDM, computed before alignment, on chronological rows."""


def representations(results: Results) -> list[Representation]:
    """Return a `Representation` of each run that logged a finite `context` vector at each block's end."""
    candidates = map(_compute_representation, results.drop_unscored_agents().runs)
    return [representation for representation in candidates if representation]


def fits(found: Sequence[Representation]) -> pd.DataFrame:
    """Return a row for each of `found`: each hypothesis's unique variance, `r_squared` and `ceiling`.

    The noise ceiling compares the seeds of one agent in one scenario, and is NaN unless several are
    comparable.
    """
    groups: dict[tuple[str, str], list[Representation]] = {}
    for representation in found:
        groups.setdefault((representation.run.scenario, representation.run.agent), []).append(representation)
    rows = []
    for seeds in groups.values():
        ceilings = np.full(len(seeds), np.nan)
        if len(select_comparable_seeds(seeds)) > 1:
            ceilings = rsa.noise_ceiling(seed.rdm for seed in seeds)
        for seed, ceiling in zip(seeds, ceilings, strict=True):
            totals = {"r_squared": seed.fit.r_squared, "ceiling": ceiling}
            rows.append(seed.run.identity | seed.fit.unique_variance | totals)
    identity_columns = ["agent", "pretraining", "scenario", "seed", "recipe"]
    return pd.DataFrame(rows, columns=[*identity_columns, *HYPOTHESES, "r_squared", "ceiling"])


def select_comparable_seeds(seeds: Sequence[Representation]) -> Sequence[Representation]:
    """Return all `seeds` of one agent if their RDMs have corresponding rows, or else the lowest seed."""
    if all(seed.is_aligned and seed.rdm.shape == seeds[0].rdm.shape for seed in seeds):
        return seeds
    return [min(seeds, key=lambda seed: seed.run.metadata.seed)]


def compute_mean_rdm(seeds: Sequence[Representation]) -> np.ndarray:
    """Return the mean RDM of the comparable `seeds` of one agent."""
    return np.mean([seed.rdm for seed in select_comparable_seeds(seeds)], axis=0)


def get_alignment_indices(rules: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return flat indices that sort each row of `rules`, with shape (sequences, blocks), into `order`.

    The sort is stable for a rule that occurs twice in a sequence.
    """
    ranks = order.argsort(kind="stable").argsort()
    block_indices = rules.argsort(axis=1, kind="stable")[:, ranks]
    return (block_indices + len(order) * np.arange(len(rules))[:, None]).ravel()


def _compute_representation(run: StoredRun) -> Representation | None:
    final_states = _read_final_contexts(run)
    if final_states is None:
        return None
    contexts, rules = final_states
    sequence_count, block_count = rules.shape
    options = run.metadata.options
    is_explicit = isinstance(options["order"], list)
    order = np.array([options["rules"].index(name) for name in options["order"]]) if is_explicit else rules[0]
    # A sampled order that repeats a rule does so at different positions in each seed.
    is_same_in_all_seeds = is_explicit or len(set(order)) == block_count
    is_aligned = is_same_in_all_seeds and np.array_equal(np.sort(rules), [np.sort(order)] * sequence_count)
    indices = get_alignment_indices(rules, order) if is_aligned else np.arange(rules.size)
    rdm = rsa.rdm(contexts)
    fit = rsa.fit(rdm, rsa.hypotheses(rules.ravel(), np.arange(sequence_count).repeat(block_count)))
    return Representation(run, rdm[np.ix_(indices, indices)], is_aligned, sequence_count, fit)


def _read_final_contexts(run: StoredRun) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each block's final context (blocks, size) and rule (sequences, blocks per sequence).

    Return None unless the first sequences have finite context vectors of one size.
    """
    log = logs.read_log(run.path, ["rule", "sequence", "block", "context"])
    if "context" not in log.column_names or not pa.types.is_list(log["context"].type):
        return None
    is_block_end = np.diff(log["block"].to_numpy(), append=-1) != 0  # a recorded context is on every step
    block_ends = log.filter(is_block_end).drop_null()
    block_count = max(int((block_ends["sequence"].to_numpy() == 0).sum()), 1)
    sequence_count = min(run.metadata.options["sequences"], MAX_SEQUENCES, MAX_BLOCKS // block_count)
    block_ends = block_ends.slice(0, sequence_count * block_count)
    vectors = block_ends["context"].to_numpy()
    if len(block_ends) < max(sequence_count * block_count, _MIN_BLOCKS) or len(set(map(len, vectors))) > 1:
        return None
    contexts = np.stack(vectors)
    if contexts.size == 0 or not np.isfinite(contexts).all():
        return None
    return contexts, block_ends["rule"].to_numpy().reshape(sequence_count, block_count)
