"""Labelled images for torch's `DataLoader`."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.utils.data import Dataset

from wcst_env.datasets.sources import open_stimulus_set
from wcst_env.sampling import sample_labelled_scenes


class LabelledImages(Dataset[tuple[Tensor, Tensor]]):
    """The images and labels of `wcst_env.sample` with the same arguments, rendered or read on demand.

    An item is a (64, 64, 3) uint8 image and a (rules,) float tensor of ones and zeros.
    """

    def __init__(self, rules: Iterable[str], n: int, seed: int = 0, images: str = "rendered") -> None:
        stimulus_set = open_stimulus_set(images, pretraining=True)
        self._factors, self._labels = sample_labelled_scenes(stimulus_set, rules, n, seed)
        self._source = stimulus_set.source

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        images, labels = self._source(self._factors[list(indices)]), self._labels[list(indices)]
        return list(zip(torch.from_numpy(images), torch.from_numpy(labels).float(), strict=True))
