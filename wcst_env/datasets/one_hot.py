"""Symbolic observations: the factors of a scene as one-hot vectors."""

import numpy as np

from wcst_env.common.errors import InputError
from wcst_env.datasets.protocols import StimulusSet

MAX_VECTOR_SIZE = 100_000
_MAX_BATCH_SIZE = 4096
_MAX_BATCH_ELEMENTS = 2**20


class OneHotSource:
    """An image source that returns the concatenated one-hot vectors of a scene's factors."""

    fingerprint = "one-hot"

    def __init__(self, stimulus_set: StimulusSet) -> None:
        *offsets, self.size = np.cumsum([0, *map(len, stimulus_set.values.values())]).tolist()
        self._offsets = np.array(offsets)
        if self.size > MAX_VECTOR_SIZE:
            raise InputError(
                f"The attributes have {self.size:,} values in all, and observation='factors' allows at most "
                f"{MAX_VECTOR_SIZE:,}. Remove the attributes that no rule needs, such as an ID."
            )
        self.batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS // self.size))

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        values = factors[:, : len(self._offsets)]
        vectors = np.zeros((len(factors), self.size), np.float32)
        rows, columns = np.nonzero(values >= 0)  # an image may have no value for an attribute
        vectors[rows, self._offsets[columns] + values[rows, columns]] = 1
        return vectors
