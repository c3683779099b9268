"""A table, such as labels.csv, with a row for each image file and a column for each attribute."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from wcst_env.common.errors import InputError
from wcst_env.datasets.csv_rows import DELIMITERS, Row, read_rows
from wcst_env.datasets.image_files import has_image_suffix
from wcst_env.datasets.text import format_list, normalize_text, split_words

TABLE_SUFFIXES = (".csv", ".tsv")

_FILE_COLUMN_NAMES = ("file", "file_name")
"""Column names that identify both the header row and the column of image paths."""
_ANNOTATION_WORDS = {"mask", "masks", "seg", "segmentation", "annotation"}
_EXPECTED_LAYOUT = (
    "It needs a header such as file,digit and then a line such as images/a.png,3 for each image"
)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    image_paths: list[Path]
    line_numbers: list[int]
    columns: dict[str, list[str]]
    """The values of each named column other than that of the image files."""


def read_label_table(path: Path) -> LabelTable:
    """Read and validate the table at `path`. No image is opened."""

    @lru_cache(1024)
    def is_file_name(cell: str) -> bool:
        # Before Python 3.14, Path.is_file raises for text that is too long to be a path.
        return cell != path.name and os.path.isfile(_resolve_path(path, cell))  # noqa: PTH113

    rows = read_rows(path, is_file_name)
    header_index, first_file_row = _find_header(path, rows, is_file_name)
    header, data_rows = rows[header_index], rows[header_index + 1 :]
    names = [normalize_text(cell) for cell in header.cells]
    _validate_rows(path, header, data_rows, is_file_name)
    file_index = _find_file_column(path, names, first_file_row, is_file_name)
    _validate_files(path, header, data_rows, file_index, is_file_name)
    columns = {}
    for index, name in enumerate(names):
        if index != file_index:
            values = [normalize_text(row.get_cell(index)) for row in data_rows]
            if name:
                columns[name] = values
            else:
                _validate_unnamed_column(path, header, index, values)
    _validate_names(path, header, names, file_index, columns)
    image_paths = [_resolve_path(path, row.cells[file_index]) for row in data_rows]
    return LabelTable(path, image_paths, [row.line_number for row in data_rows], columns)


def _resolve_path(table_path: Path, file_name: str) -> Path:
    return table_path.parent / file_name.replace("\\", "/")


def _find_header(path: Path, rows: list[Row], is_file_name: Callable[[str], bool]) -> tuple[int, Row]:
    """Return the index of the header in `rows`, and the first row that names an existing file.

    The header precedes that row. It is the first row with one of `_FILE_COLUMN_NAMES`, or else the first that
    has at least as many cells as the data rows. Every later row is validated as data.
    """
    data_index = next((index for index, row in enumerate(rows) if any(map(is_file_name, row.cells))), None)
    if data_index is None:
        last_line = f" Line {rows[-1].line_number} has: {format_list(rows[-1].cells, 5)}." if rows else ""
        raise InputError(
            f"No column of {path} names a file in {path.parent}.{last_line} {_EXPECTED_LAYOUT}. Paths are "
            "relative to the table and include the extension. The delimiter is a comma, semicolon or tab."
        )
    candidates = [index for index in range(data_index) if len(rows[index].cells) > 1]
    if not candidates:
        raise InputError(
            f"{path} has no header with at least two columns above line {rows[data_index].line_number}. "
            f"{_EXPECTED_LAYOUT}."
        )
    for index in candidates:
        if any(cell.casefold() in _FILE_COLUMN_NAMES for cell in rows[index].cells):
            return index, rows[data_index]
    [(data_width, _)] = Counter(len(row.cells) for row in rows[data_index:]).most_common(1)
    header_index = next(
        (index for index in candidates if len(rows[index].cells) >= data_width), candidates[0]
    )
    return header_index, rows[data_index]


def _find_file_column(path: Path, names: list[str], row: Row, is_file_name: Callable[[str], bool]) -> int:
    """Return the index in `names` of the column of image paths, as opposed to paths of masks."""
    priorities = {}
    for index, (name, cell) in enumerate(zip(names, row.cells, strict=False)):
        # A column with a conventional name counts even if its file is missing, which is then reported.
        if is_file_name(cell) or (_is_conventional_file_column(name) and has_image_suffix(cell)):
            priorities[index] = (
                _ANNOTATION_WORDS.isdisjoint(split_words(name)) and has_image_suffix(cell),
                _is_conventional_file_column(name),
                is_file_name(cell),
                name.casefold() in _FILE_COLUMN_NAMES,
            )
    best = [index for index, priority in priorities.items() if priority == max(priorities.values())]
    if len({_resolve_path(path, row.cells[index]) for index in best}) > 1:
        raise InputError(
            f"In {path}, the columns {format_list([repr(names[index]) for index in best])} all name files. "
            "Rename the column of the images that agents should see to 'file'."
        )
    return best[0]


def _is_conventional_file_column(name: str) -> bool:
    """Return whether `name` is a usual header for image paths, such as "path", "Image" or "img_filename"."""
    return bool(
        re.fullmatch("(?=.)(image|img|photo|picture)?(file)?(name|path)?", "".join(split_words(name)))
    )


def _validate_rows(path: Path, header: Row, rows: list[Row], is_file_name: Callable[[str], bool]) -> None:
    for row in rows:
        if len(row.cells) > len(header.cells):
            raise InputError(
                f"Line {row.line_number} of {path} has more cells than the header on line "
                f"{header.line_number}. Name each column, and quote any value that contains the delimiter."
            )
        for cell in row.cells:
            if "\n" in cell and any(map(is_file_name, re.split(rf"\s*[\n{DELIMITERS}]\s*", cell))):
                raise InputError(
                    f"On line {row.line_number} of {path}, a quotation mark opens a cell that includes the "
                    "lines of other images. Remove or close it."
                )


def _validate_files(
    path: Path, header: Row, rows: list[Row], file_index: int, is_file_name: Callable[[str], bool]
) -> None:
    if invalid_rows := [row for row in rows if not is_file_name(row.get_cell(file_index))]:
        row = invalid_rows[0]
        name = row.get_cell(file_index)
        message = f"Line {row.line_number} of {path} "
        message += f"names the file {name!r}, which is not in {path.parent}" if name else "has no file name"
        if len(invalid_rows) > 1:
            message += f" (and {len(invalid_rows) - 1:,} more lines name no existing file)"
        message += ". Add the file, or correct or remove the line."
        if row is rows[0] and header.cells[file_index].casefold() not in _FILE_COLUMN_NAMES:
            message += f" Line {header.line_number} was read as the header. If it is a title, remove it."
        raise InputError(message)
    line_numbers: dict[Path, int] = {}
    for row in rows:
        name = row.cells[file_index]
        first_line = line_numbers.setdefault(_resolve_path(path, name), row.line_number)
        if first_line != row.line_number:
            raise InputError(
                f"Lines {first_line} and {row.line_number} of {path} both list {name!r}. Keep one line for "
                "each image."
            )


def _validate_unnamed_column(path: Path, header: Row, index: int, values: list[str]) -> None:
    """Raise `InputError` if `values` repeat, as labels do. Row numbers and unique row names are allowed."""
    texts = [value for value in values if value and not (index == 0 and value.isdecimal())]
    if len(set(texts)) < len(texts):
        raise InputError(
            f"Column {index + 1} of {path} has values such as {texts[0]!r}, but no name in the header on "
            f"line {header.line_number}. Name or remove the column."
        )


def _validate_names(
    path: Path, header: Row, names: list[str], file_index: int, columns: dict[str, list[str]]
) -> None:
    for name, count in Counter(name.casefold() for name in names if name).items():
        if count > 1 or "=" in name:
            raise InputError(
                f"On line {header.line_number} of {path}, the column name {name!r} occurs twice or contains "
                "an =. Rename the column."
            )
    file_column = names[file_index]
    if not _is_conventional_file_column(file_column):
        # The table may have no header, and a first row whose file is missing.
        for name, values in columns.items():
            if name in values:
                raise InputError(
                    f"Line {header.line_number} of {path} should be the header, but {name!r} is also a value "
                    f"of its column. Add a header above it, or if it is one, rename {file_column!r} to "
                    "'file'."
                )
