"""Find the images and labels of a directory, from its label tables or from a subdirectory for each class."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from wcst_env.common.errors import InputError
from wcst_env.datasets.columns import (
    SPLIT_COLUMN,
    has_several_splits,
    is_encoded_split,
    is_plain_split_name,
    is_split_column,
    parse_split,
)
from wcst_env.datasets.image_files import ImageFiles, has_image_suffix
from wcst_env.datasets.label_table import TABLE_SUFFIXES, read_label_table
from wcst_env.datasets.labels import MAX_IMAGES, Labels
from wcst_env.datasets.text import format_list, normalize_text

CLASS_COLUMN = "class"

_TABLE_NAMES = [stem + suffix for stem in ("labels", "metadata") for suffix in TABLE_SUFFIXES]
_UNSUPPORTED_TABLE_NAMES = {
    stem + suffix
    for stem in ("labels", "metadata")
    for suffix in (".xlsx", ".xls", ".ods", ".jsonl", ".parquet")
}
_IGNORED_NAMES = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r")
_DOCUMENT_STEMS = ("readme", "license", "licence", "copying")
_DOCUMENT_SUFFIXES = (".txt", ".md", ".html", ".csv", ".tsv", ".json", ".xml", ".yaml", ".py", ".ipynb")

RelativePath = tuple[str, ...]


class Listing(NamedTuple):
    """The files that define a set: its label tables if it has any, and otherwise its image files."""

    directory: Path
    table_paths: tuple[Path, ...]
    image_paths: tuple[RelativePath, ...] = ()


def list_directory(directory: Path) -> Listing:
    """List the set in `directory`, or in the innermost subdirectory that contains all of it."""
    paths = frozenset(islice(_walk_directory(directory, (), frozenset()), MAX_IMAGES + 1))
    if len(paths) > MAX_IMAGES:
        raise InputError(f"{directory} has more than {MAX_IMAGES:,} files, which is the limit of a set.")
    return _create_listing(directory, paths)


@lru_cache(4)
def _create_listing(directory: Path, unordered_paths: frozenset[RelativePath]) -> Listing:
    # The order fixes the fingerprint, so it must not depend on the file system or its Unicode normalisation.
    paths = sorted(unordered_paths, key=lambda path: ([*map(normalize_text, path)], path))
    tables = [path for path in paths if path[-1].casefold() in _TABLE_NAMES]
    # Files of unknown types count only inside the set, where they may be images.
    known_paths = [
        path for path in paths if path[-1].casefold() in _TABLE_NAMES or has_image_suffix(path[-1])
    ]
    if not known_paths:
        raise InputError(
            f"There is no labels.csv and no image file in {directory}. Add a subdirectory of images for each "
            "class, or images and a labels.csv with a column of file names and a column for each attribute."
        )
    levels = zip(*{path[:-1] for path in known_paths}, strict=False)
    prefix = tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    root = directory.joinpath(*prefix)
    if not tables:
        inside = (path[len(prefix) :] for path in paths if path[: len(prefix)] == prefix)
        return Listing(root, (), tuple(path for path in inside if len(path) > 1 or has_image_suffix(path[0])))
    table_paths = tuple(directory.joinpath(*path) for path in tables)
    has_table_for_each_split = len(tables) == len(known_paths) and all(
        parse_split(path.relative_to(root).parts[0]) for path in table_paths
    )
    if table_paths[0].parent != root and not has_table_for_each_split:
        raise InputError(
            f"{table_paths[0]} labels only a part of {root}. Pass the path of a table that lists all of the "
            "images, or put a table in each of the directories train and test."
        )
    return Listing(root, table_paths)


def read_listing(listing: Listing) -> ImageFiles:
    if listing.table_paths:
        return _read_tables(listing.directory, listing.table_paths)
    return _read_class_directories(listing.directory, listing.image_paths)


def _walk_directory(
    directory: Path, prefix: RelativePath, ancestors: frozenset[Path]
) -> Iterator[RelativePath]:
    """Yield the label table of `directory` if it has one, and otherwise its files and subdirectories' files.

    Only files that are known not to be images are omitted, so an image that cannot be read is reported.
    """
    try:
        real_path = directory.resolve()
        with os.scandir(directory) as iterator:
            entries = {entry.name: entry.is_dir() for entry in iterator}
    except OSError as error:
        raise InputError(f"Cannot list {directory}: {error.strerror}. Check its permissions.") from error
    if real_path in ancestors:
        raise InputError(f"{directory} is a symbolic link to a directory that contains it. Remove the link.")
    if table_name := _find_table(directory, entries):
        yield *prefix, table_name
        return
    for name, is_directory in entries.items():
        if name.startswith(".") or name.casefold() in _IGNORED_NAMES:
            continue
        if is_directory:
            yield from _walk_directory(directory / name, (*prefix, name), ancestors | {real_path})
        elif not _is_document(name):
            yield *prefix, name


def _find_table(directory: Path, entries: Mapping[str, bool]) -> str | None:
    if names := [name for name in entries if name.casefold() in _TABLE_NAMES]:
        return min(names)
    if names := [name for name in entries if name.casefold() in _UNSUPPORTED_TABLE_NAMES]:
        raise InputError(f"Cannot read the labels in {directory / names[0]}. Save them as labels.csv.")
    return None


def _is_document(name: str) -> bool:
    if name.casefold().partition(".")[0] in _DOCUMENT_STEMS:
        return not has_image_suffix(name)
    return name.casefold().endswith(_DOCUMENT_SUFFIXES)


def _read_tables(directory: Path, table_paths: tuple[Path, ...]) -> ImageFiles:
    """Return the images and labels that `table_paths` list: one table, or one for each split."""
    tables = [read_label_table(path) for path in table_paths]
    columns: dict[str, list[str]] = {name: [] for table in tables for name in table.columns}
    for table in tables:
        for name, values in columns.items():
            values += table.columns.get(name, [""] * len(table.image_paths))
    paths = [path for table in tables for path in table.image_paths]
    if not any(is_split_column(*column) or is_encoded_split(*column) for column in columns.items()):
        if len(tables) > 1:
            columns[SPLIT_COLUMN] = [
                table.path.relative_to(directory).parts[0] for table in tables for _ in table.image_paths
            ]
        elif splits := _find_split_directories(paths):
            columns[SPLIT_COLUMN] = splits
    line_numbers = [number for table in tables for number in table.line_numbers]

    def describe_image(index: int) -> str:
        path = paths[index]
        name = path.relative_to(directory) if path.is_relative_to(directory) else path
        return f"{name.as_posix()} (line {line_numbers[index]})"

    source = table_paths[0] if len(tables) == 1 else directory
    return ImageFiles(paths, Labels(source, columns, len(paths), describe_image))


def _find_split_directories(paths: list[Path]) -> list[str]:
    """Return the split of each image if `paths` contain train and test directories, and otherwise []."""
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    if len({path.anchor for path in absolute_paths}) > 1:
        return []
    root = Path(os.path.commonpath(absolute_paths))
    root_depth = len(root.parts)
    parts = tuple(path.parts[root_depth:] for path in absolute_paths)
    for level in range(max(map(len, parts)) - 1):
        names = {path[level] for path in parts if len(path) > level + 1}
        if "train" in map(parse_split, names) and (splits := _get_splits(root, parts, level)):
            return splits
    return []


def _read_class_directories(directory: Path, paths: tuple[RelativePath, ...]) -> ImageFiles:
    """Label `paths` by their directories: CLASS/..., SPLIT/CLASS/... or CLASS/SPLIT/..., at any depth."""
    columns, class_level = {}, 0
    if splits := _get_splits(directory, paths, 0):
        class_level = 1
        while _is_single_directory_in_each_split(paths, class_level):
            class_level += 1
    if splits := splits or _get_splits(directory, paths, 1):
        columns[SPLIT_COLUMN] = splits
    if unlabelled := ["/".join(path) for path in paths if len(path) <= class_level + 1]:
        raise InputError(
            f"In {directory}, there is no labels.csv, and {len(unlabelled):,} of the {len(paths):,} images "
            f"are not in a subdirectory for their class: {format_list(unlabelled, 3)}. Use a subdirectory "
            "for each of at least two classes, or pass a CSV file with a column of file names and one for "
            "each attribute."
        )
    columns[CLASS_COLUMN] = [normalize_text(path[class_level]) for path in paths]
    labels = Labels(directory, columns, len(paths), lambda index: "/".join(paths[index]))
    return ImageFiles([directory.joinpath(*path) for path in paths], labels)


def _get_splits(directory: Path, paths: tuple[RelativePath, ...], level: int) -> list[str]:
    """Return the split of each image if the directories at `level` are splits, and otherwise []."""
    names = [path[level] if len(path) > level + 1 else "" for path in paths]
    splits = {name: parse_split(name) for name in set(names) - {""}}
    has_mostly_splits = has_several_splits(splits) and 2 * sum(map(bool, splits.values())) > len(splits)
    # In train/cat/ and query/cat/, "query" is probably a split with an unknown name.
    has_unknown_split = (
        len(splits) == 2
        and any(map(is_plain_split_name, splits))
        and all(len(path) > level + 2 for path in paths)
    )
    if not (has_mostly_splits or has_unknown_split):
        return []
    for path, name in zip(paths, names, strict=True):
        if not splits.get(name):
            raise InputError(
                f"In {directory}, {'/'.join(path[: level + 1])} is beside the directories "
                f"{format_list(sorted(name for name in splits if splits[name]))}, but belongs to no split. "
                "Move it, remove it or name it train or test. If the others are classes, rename them."
            )
    return [splits[name] for name in names]


def _is_single_directory_in_each_split(paths: tuple[RelativePath, ...], level: int) -> bool:
    """Return whether each split has only one directory at `level`, as "images" in train/images/cat/a.png."""
    if any(len(path) <= level + 2 for path in paths):
        return False
    subdirectories = {(path[0], path[level]) for path in paths}
    splits = {split for split, _ in subdirectories}
    return len(subdirectories) == len(splits)
