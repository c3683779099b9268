"""Recognise the columns of a user's set that are not attributes: its split, and the IDs of its groups."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from wcst_env.datasets.text import split_words

MISSING = -1
"""The code of an image that has no value in a column."""
SPLIT_COLUMN, GROUP_COLUMN = "split", "group"

_TRAIN_WORD = "train(?:ing)?"
_TEST_WORD = "(?:public|private)?test(?:ing)?|val(?:id|idation)?|dev|eval(?:uation)?|h[eo]ld ?out"
_SUBSET_WORD = "(?:sub|data)?set|data|split|images?|imgs?"
_SPLIT_PATTERNS = {
    split: re.compile(rf"\b(?:{word})(?:{_SUBSET_WORD})?\b")
    for split, word in (("train", _TRAIN_WORD), ("test", _TEST_WORD))
}
_PLAIN_SPLIT_PATTERN = re.compile(
    f"(?:(?:is|in|for|use|used|{_SUBSET_WORD}) ?)*(?:{_TRAIN_WORD}|{_TEST_WORD})(?: ?(?:{_SUBSET_WORD}))*"
)
_NEGATION_WORDS = {"no", "non", "not"}
_MAX_SPLIT_VALUES = 20

_ATTRIBUTE_WORDS = {"class", "label", "category", "type", "species", "color", "colour", "shape", "size"}
_ID_WORDS = {"id", "ids", "uid", "uuid", "identifier"}
_ENTITY_PATTERN = re.compile(
    "(patient|subject|participant|person|individual|user|writer|speaker|specimen|lesion|session|video|"
    "photo|picture|image|img)(id|no|nr|num|number|name)?"
)
_MAX_IMAGES_PER_UNNAMED_ID = 4


@lru_cache(1024)
def parse_split(name: str) -> str:
    """Return "train" or "test" for a name such as "Training", "seg_train" or "val2017", and otherwise ""."""
    words = split_words(name)
    splits = [split for split, pattern in _SPLIT_PATTERNS.items() if pattern.search(" ".join(words))]
    return splits[0] if len(splits) == 1 and _NEGATION_WORDS.isdisjoint(words) else ""


def is_plain_split_name(name: str) -> bool:
    """Return whether `name` names a split and nothing else: "train_set" does, and "steam_train" does not."""
    return bool(_PLAIN_SPLIT_PATTERN.fullmatch(" ".join(split_words(name))))


def has_several_splits(names: Collection[str]) -> bool:
    """Return whether the distinct `names` include a train and a test split, or two plain split names."""
    return {"train", "test"} <= set(map(parse_split, names)) or sum(map(is_plain_split_name, names)) > 1


def is_split_column(name: str, values: Sequence[str]) -> bool:
    """Return whether a column's `name`, or most of its `values`, mark it as the train/test split."""
    if name.casefold() == SPLIT_COLUMN:
        return True
    counts = Counter(filter(None, values))
    if len(counts) > _MAX_SPLIT_VALUES:  # such as the paths of masks in train/ and test/
        return False
    if len(counts) > 1 and re.fullmatch(_SUBSET_WORD, name.casefold()):
        return any(map(is_plain_split_name, counts)) or has_several_splits(counts)
    split_count = sum(count for value, count in counts.items() if parse_split(value))
    return has_several_splits(counts) and 2 * split_count > counts.total()


def is_encoded_split(name: str, values: Sequence[str]) -> bool:
    """Return whether `name` and `values` suggest a split encoded as flags or numbers, as in "is_train"."""
    words = split_words(name)
    if words[-1:] in (["split"], ["partition"]):
        return 2 <= len(set(values)) <= 3
    return (is_plain_split_name(name) or (words[:1] == ["is"] and bool(parse_split(name)))) and (
        len(set(values)) == 2
    )


def count_values(codes: np.ndarray) -> np.ndarray:
    """Return the number of occurrences of each code in `codes`, excluding `MISSING`."""
    return np.bincount(codes[codes != MISSING])


def is_categorical(codes: np.ndarray) -> bool:
    """Return whether `codes` has several distinct values, and over half of its entries are not unique."""
    counts = count_values(codes)
    return len(counts) > 1 and bool(2 * counts[counts > 1].sum() > len(codes))


def find_id_columns(columns: Mapping[str, np.ndarray]) -> list[str]:
    """Return the names of the columns whose values may identify groups of images, such as a photo or person.

    Args:
        columns: The codes of each column.
    """
    categorical = {name: codes for name, codes in columns.items() if is_categorical(codes)}
    names = [name for name, codes in columns.items() if _may_be_id_column(name, codes, categorical)]
    if categorical and categorical.keys() <= set(names):
        # No other column gives rules, so the coarsest ID is the class, as in a set of faces.
        names.remove(
            min(categorical, key=lambda name: (name.casefold() == GROUP_COLUMN, columns[name].max()))
        )
    return names


def is_group_column(name: str, codes: np.ndarray) -> bool:
    """Return whether `name` is "group", or an ID with more distinct `codes` than images per code."""
    counts = count_values(codes)
    return name.casefold() == GROUP_COLUMN or (_is_id_name(name) and bool(len(counts) ** 2 > counts.sum()))


def _is_id_name(name: str) -> bool:
    words = split_words(name)
    return not _ID_WORDS.isdisjoint(words) or bool(_ENTITY_PATTERN.fullmatch("".join(words)))


def _may_be_id_column(name: str, codes: np.ndarray, categorical: Mapping[str, np.ndarray]) -> bool:
    counts = count_values(codes)
    if name.casefold() == GROUP_COLUMN:
        return True
    if len(counts) < 2 or _ATTRIBUTE_WORDS.intersection(split_words(name)):
        return False
    # Under any other name, an ID has a few images for each value, and determines a coarser attribute.
    return _is_id_name(name) or (
        name in categorical
        and counts.mean() <= _MAX_IMAGES_PER_UNNAMED_ID
        and any(
            other.max() < codes.max() and not find_mixed_values(codes, other).any()
            for other in categorical.values()
        )
    )


def find_mixed_values(codes: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return a mask that is true where `other` differs from its value at the first equal entry of `codes`."""
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return (codes != MISSING) & (other != other[first_indices][inverse])
