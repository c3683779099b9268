"""Tests of the encodings and layouts of labels.csv, and of its error messages."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from tests.wcst_env.datasets.samples import (
    ENV_ID,
    IMAGE_COUNT,
    PIXELS,
    ROWS,
    SPLITS,
    add_column,
    format_table,
    get_fingerprint,
    read_images,
    write_images,
    write_table,
)
from wcst_env import InputError, Options
from wcst_env.datasets.sources import open_stimulus_set

UNMARKED_ROWS = [("picture of", "kind", "size"), *ROWS[1:]]
"""`ROWS` with a header in which the column of image paths has an unconventional name."""


def insert_row(row, rows):
    return format_table([rows[0], row, *rows[1:]])


@pytest.mark.parametrize("rows", [ROWS, UNMARKED_ROWS])
@pytest.mark.parametrize(
    "encode",
    [
        lambda rows: format_table(rows, line_end="\r\n").encode("utf-8-sig"),
        lambda rows: format_table(rows, ";", "\r\n").encode("cp1252"),
        lambda rows: format_table(rows, "\t").encode("utf-16"),
        lambda rows: format_table(rows, line_end="\r").encode(),
        lambda rows: format_table(rows, line_end="\r\r\n").encode(),
        lambda rows: (
            "sep=;\nMy animals, 2027;;\n;;\n" + format_table(rows, ";", ";;\n") + ";;\n\n"
        ).encode(),
        lambda rows: ("Source:,labels.csv\n" + format_table(rows)).encode(),
        lambda rows: (
            format_table([[f'"{cell}"' for cell in row] for row in rows], ", ").replace("/", "\\").encode()
        ),
        lambda rows: format_table([("", "", *row) for row in rows]).encode(),
        lambda rows: pd.DataFrame(rows[1:], columns=rows[0]).astype({"size": float}).to_csv().encode(),
        lambda rows: (
            pd.DataFrame(rows[1:], columns=rows[0]).set_index(rows[0][0]).rename_axis(None).to_csv().encode()
        ),
        lambda rows: format_table([(*row[1:], row[0]) for row in rows]).encode(),
    ],
)
def test_csv_variants_have_same_fingerprint(directory, rows, encode):
    expected = get_fingerprint(directory)
    (directory / "labels.csv").write_bytes(encode(rows))
    assert get_fingerprint(directory) == expected


@pytest.mark.parametrize("name", ["metadata.csv", "Labels.CSV", "labels.tsv"])
def test_table_names_are_found(directory, name):
    expected = get_fingerprint(directory)
    (directory / "labels.csv").rename(directory / name)
    assert get_fingerprint(directory) == get_fingerprint(directory / name) == expected
    assert get_fingerprint(directory.parent) == expected


@pytest.mark.parametrize(
    ("kinds", "encoding"),
    [
        *(
            (kinds, name)
            for kinds in (["犬", "猫"], ["5 €", "9 €"])
            for name in ("utf-8", "utf-8-sig", "utf-16")
        ),
        (["5 €", "9 €"], "cp1252"),
        (["20 °C", "5 €"], "cp1252"),
        (["café", "dog"], "cp1252"),
        (["Straße", "cat"], "cp1252"),
        (["araña", "pájaro"], "cp1252"),
        (["犬", "猫"], "utf-16-le"),
    ],
)
def test_non_ascii_labels_are_preserved(tmp_path, kinds, encoding):
    names = [f"{index}.png" for index in range(60)]
    write_images(tmp_path, names, np.zeros((60, 1, 1), np.uint8))
    rows = [("file", "kind"), *zip(names, kinds * 30, strict=True)]
    (tmp_path / "labels.csv").write_text(format_table(rows), encoding=encoding)
    assert Options(images=tmp_path).rules == tuple(f"kind={kind}" for kind in kinds)


@pytest.mark.parametrize(
    ("kinds", "encoding"),
    [
        (["猫", "犬"], "shift_jis"),
        (["ねこ", "いぬ"], "shift_jis"),
        (["猫", "狗"], "gbk"),
        (["貓", "狗"], "big5"),
        (["고양이", "개"], "cp949"),
        (["кошка", "собака"], "cp1251"),
        (["żółw", "kość"], "cp1250"),
        (["kırmızı", "yeşil"], "cp1254"),  # noqa: RUF001
        (["bébé", "café"], "mac_roman"),
        (["Bär", "Löwe"], "cp850"),
    ],
)
def test_other_code_pages_are_refused(directory, kinds, encoding):
    text = format_table(add_column("name", kinds * 12)).replace("bär", "bear")
    (directory / "labels.csv").write_text(text, encoding=encoding)
    with pytest.raises(InputError, match="Save it again as CSV UTF-8"):
        Options(images=directory)


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_value_with_comma_does_not_select_delimiter(directory, delimiter):
    rows = [("path", "kind"), *((name, f"{kind}, file") for name, kind, _ in ROWS[1:])]
    write_table(directory, format_table(rows, delimiter))
    assert "kind=cat, file" in Options(images=directory).rules


@pytest.mark.parametrize("label", ["#1", "#FF0000", "#cat", "C#", "None"])
def test_label_that_resembles_error_value_is_preserved(directory, label):
    write_table(directory, format_table().replace("cat", label))
    assert f"kind={label}" in Options(images=directory).rules


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_label_after_long_ascii_text_is_preserved(directory, encoding):
    text = "A title line\n" * 20_000 + format_table()
    (directory / "labels.csv").write_text(text, encoding=encoding)
    assert "kind=bär" in Options(images=directory).rules


@pytest.mark.parametrize("rows", [ROWS, UNMARKED_ROWS])
@pytest.mark.parametrize(
    ("first_row", "message"),
    [
        (("IMG_1.HEIC", "cat", "1", "train"), "Line 2 .* 'IMG_1.HEIC', which is not in"),
        (("", "cat", "1", "train"), "Line 2 .* has no file name"),
        (("File name", "The animal", "In metres", "Which part"), "Line 2 .* 'File name', which is not in"),
    ],
)
def test_invalid_first_row_is_not_parsed_as_header(directory, rows, first_row, message):
    write_table(directory, insert_row(first_row, add_column("split", SPLITS, rows)))
    with pytest.raises(InputError, match=message):
        Options(images=directory)


def test_undecodable_first_image_is_reported(directory):
    (directory / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    write_table(directory, insert_row(("IMG_1.HEIC", "cat", "1"), UNMARKED_ROWS))
    assert list(open_stimulus_set(str(directory)).values) == ["kind", "size"]
    with pytest.raises(InputError, match=r"Cannot read the image .*IMG_1\.HEIC"):
        gym.make(ENV_ID, images=directory)


def test_title_as_wide_as_table_needs_marked_header(directory):
    expected = get_fingerprint(directory)
    write_table(directory, "Animals,by me,2027\n" + format_table())
    assert get_fingerprint(directory) == expected
    write_table(directory, "Animals,by me,2027\n" + format_table(UNMARKED_ROWS))
    with pytest.raises(InputError, match=r"Line 2 .* Line 1 was read as the header"):
        Options(images=directory)


@pytest.mark.parametrize(
    ("mask_column", "name"), [("gt", "file"), ("gt", "Image path"), ("mask", "scan"), ("gt", "scan")]
)
def test_mask_column_is_not_read_as_images(directory, mask_column, name):
    mask_names = [f"masks/{index}.png" for index in range(IMAGE_COUNT)]
    write_images(directory, mask_names, 255 - PIXELS)
    rows = add_column(mask_column, mask_names, [(name, *ROWS[0][1:]), *ROWS[1:]])
    write_table(directory, format_table([(row[-1], *row[:-1]) for row in rows]))
    if (mask_column, name) == ("gt", "scan"):
        with pytest.raises(InputError, match="the columns 'gt', 'scan' all name files"):
            Options(images=directory)
    else:
        assert read_images(directory)[:, 0, 0, 0].tolist() == PIXELS[:, 0, 0].tolist()


def test_masks_do_not_replace_missing_images(directory):
    rows = [("mask", "image", "kind"), *((name, f"missing/{name}", kind) for name, kind, _ in ROWS[1:])]
    write_table(directory, format_table(rows))
    with pytest.raises(InputError, match=r"Line 2 .* 'missing/sub/0\.png'.*23 more"):
        Options(images=directory)


@pytest.mark.parametrize(
    "marker",
    [
        "NA",
        "#N/A",
        "NaN",
        "<NA>",
        "#WERT!",
        "#N/D",
        "#SPILL!",
        "#ERROR!",
        "#ЗНАЧ!",
        "#DIV/0!",
        "Err:502",
        "null",
    ],
)
def test_missing_value_marker_never_becomes_rule(directory, marker):
    write_table(directory, format_table().replace("cat", marker))
    with pytest.raises(InputError, match=rf"sub/0\.png \(line 2\) has '{marker}' in column 'kind'"):
        Options(images=directory)
    assert Options(images=directory, rules=["size=1"]).rules == ("size=1",)


def test_unique_values_give_no_rules(directory):
    write_table(directory, format_table(add_column("weight", range(IMAGE_COUNT))))
    assert len(Options(images=directory).rules) == 3 + 2


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("kind=dog", "No image .* follows 'kind=dog'"),
        ("kind=cat and kind=bär", "none of them follow"),
        ("knid=cat", "Did you mean 'kind'"),
        ("cube", "has the form ATTRIBUTE=VALUE"),
    ],
)
def test_invalid_rule_is_reported(directory, rule, message):
    with pytest.raises(InputError, match=message):
        Options(images=directory, rules=[rule])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_table() + "missing.png,cat,1\n", "Line 26 .* 'missing.png', which is not in"),
        (format_table().replace("0.png", "0", 1), "Line 2 .* 'sub/0', which is not in"),
        (format_table().replace(".png", ""), "No column .* Line 25 has: sub/23, .* include the extension"),
        (format_table().replace("cat", "Cat", 1), r"'Cat' for sub/0.png \(line 2\) and 'cat'"),
        (
            format_table().replace("cat", "cta", 1),
            r"'cta' of column 'kind' occurs only for sub/0.png \(line 2\)",
        ),
        (format_table().replace("cat", "", 1), r"sub/0.png \(line 2\) has no value in column 'kind'"),
        (format_table() + "sub/0.png,cat,1\n", "Lines 2 and 26 .* both list 'sub/0.png'"),
        (format_table().replace("cat", "cat,fat", 1), "Line 2 .* more cells"),
        (format_table().replace("size", "Kind"), "line 1 .* 'kind' occurs twice"),
        (format_table().replace("kind", ""), "Column 2 .* no name"),
        (format_table().replace("cat", '"cat', 1), "Line 2 .* unclosed quotation mark"),
        (format_table().replace("cat", '"', 2), "line 2 .* includes the lines of other images"),
        (format_table(ROWS[1:]), "no header .* above line 1"),
        (format_table([("IMG_1.HEIC", "cat", "1"), *ROWS[1:]]), "Line 1 .* should be the header"),
        (format_table(delimiter="|"), "comma, semicolon or tab"),
        ("", "needs a header"),
    ],
    ids=lambda value: "table" if "\n" in value else value,
)
def test_invalid_table_is_reported_before_images_are_read(directory, text, message):
    write_table(directory, text)
    (directory / "sub/0.png").write_text("not an image")
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, images=directory)
