"""Split a user's set into the images for pretraining and those for testing."""

import math

import numpy as np

from wcst_env.common.errors import InputError
from wcst_env.datasets.columns import MISSING, find_mixed_values
from wcst_env.datasets.labels import Labels
from wcst_env.datasets.text import format_list


def split_images(labels: Labels, hashes: np.ndarray) -> np.ndarray:
    """Return a mask of the images for pretraining. Duplicates, and each group, stay in one split.

    Args:
        labels: The labels of the set, with the user's split if there is one.
        hashes: A hash of each image's pixels.
    """
    unique_hashes, first_indices, copy_ids = np.unique(hashes, return_index=True, return_inverse=True)
    if labels.is_pretraining is not None:
        if len(indices := np.flatnonzero(find_mixed_values(copy_ids, labels.is_pretraining))):
            describe = labels.describe_image
            pairs = [
                f"{describe(first_indices[copy_ids[index]])} = {describe(index)}"
                for index in indices.tolist()
            ]
            raise InputError(
                f"In {labels.path}, {len(pairs):,} of the images are duplicates of an image in the other "
                f"split: {format_list(pairs, 10)}. Remove the duplicates, or give them the same split."
            )
        return labels.is_pretraining
    group_indices = list(labels.group_columns.values())
    group_ids = _merge_groups(copy_ids, labels.codes[:, group_indices]) if group_indices else copy_ids
    if group_ids.max() == copy_ids.max():
        return split_in_pairs(labels.codes[first_indices], unique_hashes)[copy_ids]
    if not group_ids.any():
        raise InputError(
            f"In {labels.path}, all images form one group by "
            f"{format_list([*map(repr, labels.group_columns)])}, so they cannot be split. Add a column "
            "'split', or rename the columns that are attributes."
        )
    return split_groups(np.delete(labels.codes, group_indices, axis=1), group_ids)


def split_in_pairs(codes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Pair the images with the most similar `codes`, and return a mask of one image of each pair.

    If a pair's codes differ, it is assigned so as to balance each value's count between the two splits,
    weighted by the inverse of the value's frequency.
    """
    value_ids, value_counts = _assign_value_ids(codes)
    order = np.lexsort([hashes, *value_ids.T[value_counts.argsort(kind="stable")[::-1]]])
    pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
    is_pretraining = np.zeros(len(codes), bool)
    is_pretraining[pairs[:, 0]] = True
    weights, imbalance = 1 / np.bincount(value_ids.ravel()).clip(1), np.zeros(value_ids.max() + 1)
    if len(order) % 2:  # the unpaired image is for testing
        imbalance[value_ids[order[-1]]] -= weights[value_ids[order[-1]]]
    for pair in pairs[(value_ids[pairs[:, 0]] != value_ids[pairs[:, 1]]).any(axis=1)]:
        train, test = sorted(pair, key=lambda index: (imbalance[value_ids[index]].sum(), hashes[index]))
        is_pretraining[train], is_pretraining[test] = True, False
        imbalance[value_ids[train]] += weights[value_ids[train]]
        imbalance[value_ids[test]] -= weights[value_ids[test]]
    return is_pretraining


def split_groups(codes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the images for pretraining, which is constant within each of `group_ids`.

    In order of decreasing size, each group is assigned to the split with fewer images of its `codes` so far.
    """
    # The constant column balances the sizes of the splits.
    value_ids, _ = _assign_value_ids(np.column_stack([codes, np.zeros_like(group_ids)]))
    weights, imbalance = 1 / np.bincount(value_ids.ravel()).clip(1), np.zeros(value_ids.max() + 1)
    groups = np.split(group_ids.argsort(kind="stable"), np.bincount(group_ids).cumsum()[:-1])
    is_pretraining = np.zeros(len(codes), bool)
    for indices in sorted(groups, key=len, reverse=True):
        values = value_ids[indices].ravel()
        # math.fsum gives the same sign on every machine.
        is_train = math.fsum(imbalance[values] * weights[values] ** 2) <= 0
        is_pretraining[indices] = is_train
        np.add.at(imbalance, values, 1 if is_train else -1)
    return is_pretraining


def _assign_value_ids(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `codes` offset to be distinct across columns, and each column's value count with `MISSING`."""
    value_counts = codes.max(axis=0) + 2
    return codes + 1 + np.cumsum(value_counts) - value_counts, value_counts


def _merge_groups(copy_ids: np.ndarray, group_codes: np.ndarray) -> np.ndarray:
    """Return consecutive IDs that are equal for images connected by `copy_ids` or `group_codes`."""
    from scipy.sparse import coo_array, csgraph  # it is slow to import

    # The graph has a node for each distinct image, and then one for each value of each column.
    copy_count = copy_ids.max() + 1
    value_nodes = copy_count + _assign_value_ids(group_codes)[0]
    images, columns = np.nonzero(group_codes != MISSING)
    edges = (copy_ids[images], value_nodes[images, columns])
    graph = coo_array((np.ones(len(images), bool), edges), shape=(value_nodes.max() + 1,) * 2)
    _, components = csgraph.connected_components(graph, directed=False)
    return np.unique(components[copy_ids], return_inverse=True)[1]
