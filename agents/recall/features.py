"""The features that `winn-recall` learns from unlabelled images.

A *concept* is a cluster of those images, with a linear classifier that predicts membership. An image's *code*
is the vector of the principal components of its edge map.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import wcst_env
from agents.backbone.frozen import features
from agents.backbone.probes import apply_probes, fit_probes
from agents.storage import tensor_files, weight_cache
from wcst_env.datasets.sources import open_image_source
from wcst_env.factors import IMAGE_SHAPE

CONCEPT_COUNT, CODE_SIZE = 48, 64
_KIND = "senses"  # the stored kind of the cached file
_TRAINING_IMAGE_COUNT = 1000
_PATCH_SIZE = 4
"""The side of the patches whose colours are clustered."""
_MIN_CONCEPT_FRACTION, _MAX_CONCEPT_FRACTION = 0.04, 0.5
"""The bounds on the fraction of images in a concept."""
_MIN_SPREAD = 0.03
"""The fraction of the dendrogram's height that is added to each cluster's, which bounds its prominence."""
_MIN_IOU = 0.6
"""The intersection over union above which two sets of images are one concept."""
_RIDGE, _LOGIT_GAIN = 0.01, 10
_BIAS_FEATURE = 1 / 3
_MAX_EDGE_STRENGTH = 25
"""The colour difference, out of 255, at which the edge strength saturates."""


class FeatureExtractor(NamedTuple):
    """The linear maps that are fitted to unlabelled images."""

    probes: np.ndarray
    """For each concept, a linear classifier on the frozen backbone's first layer."""
    axes: np.ndarray
    """The principal axes of the edge maps, as columns. The last row is a bias that centres the code."""

    def predict_concepts(self, images: np.ndarray) -> np.ndarray:
        """Return the probability that each of `images` belongs to each concept: (n, CONCEPT_COUNT)."""
        return expit(_LOGIT_GAIN * apply_probes(self.probes, features(images, 0)))


@dataclass
class ImageFeatures:
    """One image, with features that are computed on first use."""

    image: np.ndarray
    extractor: FeatureExtractor

    @cached_property
    def concepts(self) -> np.ndarray:
        """The probability of each concept: (CONCEPT_COUNT,)."""
        return self.extractor.predict_concepts(self.image[None])[0]

    @cached_property
    def code(self) -> np.ndarray:
        """The edges' principal components, with a mean squared norm of 1, followed by a constant."""
        return np.append(
            apply_probes(self.extractor.axes, _compute_edges(self.image[None]))[0], _BIAS_FEATURE
        )


def load_feature_extractor(images: str) -> FeatureExtractor:
    """Return the extractor for the source `images`. It is fitted on first use and cached."""
    metadata = {"images": open_image_source(images).fingerprint}

    def write_extractor(path: Path) -> None:
        extractor = _fit_extractor(wcst_env.sample((), _TRAINING_IMAGE_COUNT, images=images).images)
        tensor_files.write_file(path, _KIND, {"probes": extractor.probes, "axes": extractor.axes}, metadata)

    return FeatureExtractor(**weight_cache.load_or_train_cached_weights(_KIND, metadata, write_extractor)[0])


def _fit_extractor(images: np.ndarray) -> FeatureExtractor:
    """Fit the concept probes and the edges' principal axes to `images`."""
    edges = _compute_edges(images)
    axes = np.linalg.svd(edges - edges.mean(axis=0), full_matrices=False)[2][:CODE_SIZE].T
    axes /= np.sqrt((edges @ axes).var(axis=0).sum()) + 1e-9
    probes = fit_probes(features(images, 0), _select_concepts(images).T, _RIDGE)
    return FeatureExtractor(probes, np.vstack([axes, -edges.mean(axis=0) @ axes]))


def find_equivalent_sets(sets: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a mask of the boolean `sets` (k, n) whose IoU with `reference` exceeds `_MIN_IOU`."""
    return (sets & reference).sum(axis=1) > _MIN_IOU * (sets | reference).sum(axis=1)


def _select_concepts(images: np.ndarray) -> np.ndarray:
    """Return the members (CONCEPT_COUNT, n) of the top distinct clusters of `images`, or empty rows."""
    clusters = [_find_clusters(representation) for representation in _iterate_representations(images)]
    members, prominence = map(np.concatenate, zip(*clusters, strict=True))
    candidates = members[np.argsort(-prominence)]
    concepts = np.zeros((CONCEPT_COUNT, len(images)), bool)
    for concept in concepts:
        if len(candidates):
            concept[:] = candidates[0]
            candidates = candidates[~find_equivalent_sets(candidates, concept)]
    return concepts


def _iterate_representations(images: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each patch's brightness-normalised colour (n, 3), and then the CNN features of `images`."""
    side = IMAGE_SHAPE[0] // _PATCH_SIZE
    colours = images.reshape(len(images), side, _PATCH_SIZE, side, _PATCH_SIZE, 3).mean(axis=(2, 4))
    colours = (colours + 1) / np.linalg.norm(colours + 1, axis=-1, keepdims=True)
    yield from colours.reshape(len(images), -1, 3).swapaxes(0, 1).round(6)
    yield features(images)


def _find_clusters(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the members (clusters, n) and the prominence of the clusters in Ward's tree of `points`.

    A cluster's prominence is its distance from the other points, relative to its own spread.
    """
    from scipy.cluster.hierarchy import linkage

    count = len(points)
    tree = linkage(points, "ward")
    heights, sizes = tree[:, 2], tree[:, 3]
    members = np.eye(2 * count - 1, count, dtype=bool)
    parent_heights = np.full(2 * count - 1, heights[-1])
    for branch, children in enumerate(tree[:, :2].astype(int)):
        members[count + branch] = members[children].any(axis=0)
        parent_heights[children] = heights[branch]
    gaps = parent_heights[count:] - heights
    is_valid = (
        (sizes >= _MIN_CONCEPT_FRACTION * count) & (sizes <= _MAX_CONCEPT_FRACTION * count) & (gaps > 0)
    )
    return members[count:][is_valid], gaps[is_valid] / (heights[is_valid] + _MIN_SPREAD * heights[-1])


def _compute_edges(images: np.ndarray) -> np.ndarray:
    """Return the magnitude of the colour gradient of `images`, at half the resolution: (n, 961)."""
    pixels = images.astype(np.float32)
    vertical, horizontal = pixels[:, 1:, 1:] - pixels[:, :-1, 1:], pixels[:, 1:, 1:] - pixels[:, 1:, :-1]
    edges = np.minimum(
        np.sqrt((vertical * vertical + horizontal * horizontal) @ np.ones(3, np.float32)), _MAX_EDGE_STRENGTH
    )
    edges = edges[:, :-2:2] + 2 * edges[:, 1::2] + edges[:, 2::2]
    return (edges[..., :-2:2] + 2 * edges[..., 1::2] + edges[..., 2::2]).reshape(len(images), -1)
