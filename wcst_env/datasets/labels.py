"""The attributes of a user's images, and the rules about them, such as "digit=3 or digit=5"."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from wcst_env.common.errors import InputError
from wcst_env.common.validation import match_choice
from wcst_env.datasets.columns import (
    GROUP_COLUMN,
    MISSING,
    SPLIT_COLUMN,
    count_values,
    find_id_columns,
    find_mixed_values,
    is_categorical,
    is_encoded_split,
    is_group_column,
    is_split_column,
    parse_split,
)
from wcst_env.datasets.text import format_list, normalize_text
from wcst_env.rules import Rule, combine_terms

MAX_IMAGES, MAX_ATTRIBUTES = 2_000_000, 1_000
_MISSING_MARKER_PATTERN = re.compile(r"NA|N/A|n/a|NaN|nan|<NA>|NaT|\(?(?i:null)\)?|\\N|Err:\d{3}|#{3,}")
"""Matches the strings that R, pandas, databases and spreadsheets write for a missing value."""


class Labels:
    """The attributes and the user's split of a set.

    Attributes:
        values: The sorted values of each attribute.
        codes: `codes[image, attribute]` is an index into that attribute's values, or `MISSING`.
        is_pretraining: The user's split, as a mask of the images, or None if there is none.
        group_columns: The index of each attribute whose values identify groups of images, by its name.
        describe_image: Returns the text by which messages refer to the image at an index.
    """

    def __init__(
        self,
        path: Path,
        columns: Mapping[str, Sequence[str]],
        image_count: int,
        describe_image: Callable[[int], str],
    ) -> None:
        self.path, self.describe_image = path, describe_image
        split_column = self._find_split_column(columns)
        self.is_pretraining = self._parse_split(split_column, columns[split_column]) if split_column else None
        columns = {name: column for name, column in columns.items() if name != split_column}
        if not (2 <= image_count <= MAX_IMAGES and 1 <= len(columns) <= MAX_ATTRIBUTES):
            raise InputError(
                f"{path} has {image_count:,} images and {len(columns):,} attributes. A set needs 2 to "
                f"{MAX_IMAGES:,} images and 1 to {MAX_ATTRIBUTES:,} attributes, such as digit."
            )
        self.values = {
            name: tuple(sorted(set(column) - {""}, key=_get_sort_key)) for name, column in columns.items()
        }
        self.codes = np.empty((image_count, len(columns)), np.int32)
        for index, (name, column) in enumerate(columns.items()):
            codes = {value: code for code, value in enumerate(self.values[name])} | {"": MISSING}
            self.codes[:, index] = [codes[value] for value in column]
        self.group_columns = self._find_group_columns()
        self._rules: dict[str, Rule] = {}
        self._value_codes: dict[str, dict[str, int]] = {}

    def get_default_rules(self) -> tuple[str, ...]:
        """Return a rule for each value of each categorical attribute that does not identify groups."""
        rules: list[str] = []
        for (name, values), codes in zip(self.values.items(), self.codes.T, strict=True):
            if name in self.group_columns or not is_categorical(codes):
                continue
            rules += [self.parse_rule(f"{name}={value}").name for value in values]
            if (counts := count_values(codes)).min() == 1:
                code = counts.argmin()
                raise InputError(
                    f"In {self.path}, the value {values[code]!r} of column {name!r} occurs only for "
                    f"{self._describe_first_image(codes == code)}. Correct it, or pass `rules`."
                )
        if not rules:
            raise InputError(
                f"In {self.path}, no attribute divides most images into classes. Pass `rules`, as in "
                "rules=['digit=3', 'digit=5']."
            )
        return tuple(rules)

    def parse_rule(self, text: str) -> Rule:
        if text not in self._rules:
            # A value such as "black and white" is not split, because no attribute follows its "and".
            attributes = "|".join(map(re.escape, self.values))
            parts = re.split(rf" (and|or) (?=(?:{attributes}) ?=)", normalize_text(text), flags=re.IGNORECASE)
            self._rules[text] = combine_terms(
                text, dict(map(self._parse_term, parts[::2])), parts[1::2], self.codes
            )
        return self._rules[text]

    def _parse_term(self, text: str) -> tuple[str, tuple[int, int]]:
        """Return the canonical text of ATTRIBUTE=VALUE, with the attribute's index and the value's code."""
        attribute, separator, value = text.partition("=")
        if not separator:
            raise InputError(
                f"A rule about {self.path} has the form ATTRIBUTE=VALUE, not {text!r}. The attributes are: "
                f"{format_list(self.values)}."
            )
        name = match_choice(attribute, self.values, f"attribute of {self.path}")
        index, values, value = list(self.values).index(name), self.values[name], normalize_text(value)
        if name not in self._value_codes:
            self._validate_attribute(name, self.codes[:, index])
            self._value_codes[name] = {_get_comparison_key(each): code for code, each in enumerate(values)}
        code = self._value_codes[name].get(_get_comparison_key(value))
        if code is None:
            hint = "".join(
                f" Did you mean {match!r}?" for match in difflib.get_close_matches(value, values, 1)
            )
            if re.search(" (and|or) ", value):
                hint += " After 'and' or 'or', name an attribute."
            raise InputError(
                f"No image in {self.path} follows {text!r}.{hint} {name} can be: {format_list(values)}."
            )
        return f"{name}={values[code]}", (index, code)

    def _validate_attribute(self, name: str, codes: np.ndarray) -> None:
        """Raise `InputError` if the attribute `name` has a missing value, or two spellings of one value."""
        values = self.values[name]
        if (codes == MISSING).any():
            raise InputError(
                f"In {self.path}, {self._describe_first_image(codes == MISSING)} has no value in column "
                f"{name!r}. Fill it in, or pass `rules` that do not use the column."
            )
        if marker := next(filter(_is_missing_marker, values), None):
            raise InputError(
                f"In {self.path}, {self._describe_first_image(codes == values.index(marker))} has {marker!r} "
                f"in column {name!r}, which marks a missing value. Fill it in, or pass `rules` that do not "
                "use the column. If it is a label, rename it."
            )
        [(key, count)] = Counter(map(_get_comparison_key, values)).most_common(1)
        if count > 1:
            spellings = [
                f"{value!r} for {self._describe_first_image(codes == code)}"
                for code, value in enumerate(values)
                if _get_comparison_key(value) == key
            ]
            raise InputError(
                f"In {self.path}, column {name!r} has {' and '.join(spellings)}. Use one spelling if they "
                "are the same label. Otherwise make them differ in more than letter case or number format."
            )

    def _find_split_column(self, columns: Mapping[str, Sequence[str]]) -> str | None:
        names = [name for name in columns if name.casefold() == SPLIT_COLUMN]
        names = names or [name for name, column in columns.items() if is_split_column(name, column)]
        if len(names) > 1:
            raise InputError(
                f"In {self.path}, the columns {format_list([repr(name) for name in names])} all contain a "
                f"split. Keep one, and name it {SPLIT_COLUMN!r}."
            )
        encoded_names = (name for name, column in columns.items() if is_encoded_split(name, column))
        if not names and (name := next(encoded_names, None)):
            raise InputError(
                f"In {self.path}, column {name!r} is named like a split. If it is one, replace it by a "
                f"column {SPLIT_COLUMN!r} with the values train and test. If it is an attribute, rename it."
            )
        return names[0] if names else None

    def _parse_split(self, name: str, column: Sequence[str]) -> np.ndarray:
        for index, value in enumerate(column):
            if not parse_split(value):
                raise InputError(
                    f"In {self.path}, column {name!r} is the split, so it must be train, validation or test, "
                    f"but {self.describe_image(index)} has {value!r}."
                )
        return np.array([parse_split(value) == "train" for value in column])

    def _find_group_columns(self) -> dict[str, int]:
        columns, group_columns = dict(zip(self.values, self.codes.T, strict=True)), {}
        is_split_specified = self.is_pretraining is not None or GROUP_COLUMN in map(str.casefold, columns)
        for name in find_id_columns(columns):
            codes, is_marked = columns[name], name.casefold() == GROUP_COLUMN
            if not is_group_column(name, codes):
                if is_split_specified:
                    continue
                raise InputError(
                    f"In {self.path}, column {name!r} may be an ID or an attribute. If images with the same "
                    f"value must stay in one split, rename it to {GROUP_COLUMN!r}. If it is an attribute, "
                    f"rename it to {name + '_label'!r}, or add a column {SPLIT_COLUMN!r}."
                )
            if is_marked and codes.min() == MISSING and count_values(codes).max(initial=0) == 1:
                raise InputError(
                    f"In {self.path}, each value of column {name!r} occurs once, and "
                    f"{self._describe_first_image(codes == MISSING)} has none, as when merged cells are "
                    "saved. Repeat the value for each image of its group."
                )
            if (
                self.is_pretraining is None
                or not (mixed := find_mixed_values(codes, self.is_pretraining)).any()
            ):
                group_columns[name] = list(columns).index(name)
            elif is_marked:  # an ID, in contrast, may restart in each split
                code = codes[mixed.argmax()]
                raise InputError(
                    f"In {self.path}, {len(np.unique(codes[mixed])):,} values of column {name!r} occur in "
                    f"both splits, such as {self.values[name][code]!r} for "
                    f"{self._describe_first_image(codes == code)} and {self._describe_first_image(mixed)}. "
                    "Give each group one split, or rename the column if it is an attribute."
                )
        return group_columns

    def _describe_first_image(self, mask: np.ndarray) -> str:
        return self.describe_image(int(mask.argmax()))


def _is_missing_marker(value: str) -> bool:
    # A spreadsheet's error value is "#" and upper-case text in its language, unlike "#1" or "#FF0000".
    is_error_value = value.isupper() and re.match(r"#(?!\d|[\dA-F]+$)", value)
    return bool(is_error_value or _MISSING_MARKER_PATTERN.fullmatch(value))


def _get_comparison_key(value: str) -> str:
    """Return `value` case-folded. A decimal number is normalised, so that "1,50" becomes "1.5"."""
    return re.sub(r"^(-?\d+)[.,](\d*[1-9])0*$", r"\1.\2", value.casefold())


def _get_sort_key(value: str) -> tuple[float, str]:
    """Return a key that sorts a numeric `value` by magnitude, before all other strings."""
    return float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else np.inf, value
