"""Sets with a directory for each class."""

import zipfile

import gymnasium as gym
import numpy as np
import pytest

from tests.wcst_env.datasets.samples import (
    ENV_ID,
    IMAGE_COUNT,
    KINDS,
    PIXELS,
    SPLITS,
    add_column,
    format_table,
    get_fingerprint,
    get_split_indices,
    write_images,
    write_table,
)
from wcst_env import InputError, Options
from wcst_env.datasets.sources import open_stimulus_set

CLASS_RULES = ("class=black and white", "class=bär", "class=cat")


def write_layout(directory, template):
    names = [template.format(kind=KINDS[i], split=SPLITS[i], index=i) for i in range(IMAGE_COUNT)]
    write_images(directory, names)


def assert_classes(directory, has_split, attribute="class"):
    stimulus_set = open_stimulus_set(str(directory))
    indices = stimulus_set.source(stimulus_set.cells)[:, 0, 0, 0] // 10
    assert list(stimulus_set.values) == [attribute]
    assert [stimulus_set.values[attribute][code] for code in stimulus_set.cells[:, 0]] == [
        KINDS[index] for index in indices
    ]
    if has_split:
        assert set(indices) == set(range(18, 24))
    else:
        assert len(indices) == IMAGE_COUNT // 2


@pytest.mark.parametrize(
    "template",
    [
        "{kind}/{index}.png",
        "{kind}/writer {index}/0.BMP",
        "archive/images/{kind}/{index}.png",
        "{split}/{kind}/{index}.png",
        "archive/{split}/images/{kind}/{index}.png",
        "seg_{split}/seg_{split}/{kind}/{index}.png",
        "{kind}/{split}/{index}.png",
        "{split}set/{kind}/{index}.png",
    ],
)
def test_class_directories_load(tmp_path, template):
    write_layout(tmp_path, template)
    assert Options(images=tmp_path).rules == CLASS_RULES
    assert_classes(tmp_path, has_split="{split}" in template)


def test_holdout_directory_is_test_split_and_unknown_one_is_refused(tmp_path):
    write_layout(tmp_path, "{split}/{kind}/{index}.png")
    (tmp_path / "test").rename(tmp_path / "holdout")
    assert_classes(tmp_path, has_split=True)
    (tmp_path / "holdout").rename(tmp_path / "query")
    with pytest.raises(InputError, match="query is beside the directories train"):
        Options(images=tmp_path)


@pytest.mark.parametrize("names", [("car", "freight_train", "steam_train"), ("car", "train")])
def test_classes_named_train_are_not_splits(tmp_path, names):
    write_images(tmp_path, [f"{names[index % len(names)]}/{index}.png" for index in range(IMAGE_COUNT)])
    assert Options(images=tmp_path).rules == tuple(f"class={name}" for name in names)


@pytest.mark.parametrize("template", ["{split}/{kind}/{index}.png", "images/{kind}/{split}2017/{index}.png"])
def test_paths_in_table_give_split_unless_column_does(tmp_path, template):
    write_layout(tmp_path, template)
    rows = [(template.format(kind=KINDS[i], split=SPLITS[i], index=i), KINDS[i]) for i in range(IMAGE_COUNT)]
    rows.insert(0, ("file_name", "kind"))
    write_table(tmp_path, format_table(rows))
    assert_classes(tmp_path, has_split=True, attribute="kind")
    write_table(tmp_path, format_table(add_column("split", SPLITS[::-1], rows)))
    assert get_split_indices(tmp_path) == set(range(6))


def test_table_in_each_split_directory_loads(tmp_path):
    write_layout(tmp_path, "{split}/{index}.png")
    for split in ("train", "test"):
        rows = [(f"{i}.png", KINDS[i]) for i in range(IMAGE_COUNT) if SPLITS[i] == split]
        (tmp_path / split / "metadata.csv").write_bytes(format_table([("file_name", "kind"), *rows]).encode())
    assert_classes(tmp_path, has_split=True, attribute="kind")


def test_system_files_and_documents_are_ignored(tmp_path):
    write_layout(tmp_path, "top/{kind}/{index}.png")
    expected = get_fingerprint(tmp_path)
    for name in (
        *(".DS_Store", "__MACOSX/top/cat/._0.png", "set.zip", "top/README", "top/paper.pdf", "top/docs/a.md"),
        *("top/cat/._0.png", "top/cat/Thumbs.db", "top/cat/README.txt", "top/cat/.ipynb_checkpoints/0.png"),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not an image")
    assert get_fingerprint(tmp_path) == expected


def test_added_image_is_found(tmp_path):
    write_layout(tmp_path, "{kind}/{index}.png")
    assert Options(images=tmp_path).rules == CLASS_RULES
    write_images(tmp_path, ["dog/0.png", "dog/1.png"], PIXELS[:2] + 1)
    assert Options(images=tmp_path).rules == (*CLASS_RULES, "class=dog")


@pytest.mark.parametrize(
    ("template", "extra_file", "message"),
    [
        ("{kind}/{index}.png", "cat/a.png", r"Cannot read the image .*cat.a\.png"),
        ("{kind}/{index}.png", "cat/a.HEIC", r"Cannot read the image .*cat.a\.HEIC"),
        ("{kind}/{index}.png", "cat/a.unknown", r"Cannot read the image .*cat.a\.unknown"),
        (
            "{kind}/{index}.png",
            "a.png",
            r"1 of the 25 images are not in a subdirectory for their class: a\.png",
        ),
        ("{kind}/{index}.png", "labels.xlsx", r"labels\.xlsx. Save them as labels\.csv"),
        ("{kind}/{index}.png", "cat/labels.csv", r"labels\.csv labels only a part"),
        ("{index}.png", "README", r"no labels\.csv, and 24 of the 24 images"),
        ("{split}/{kind}/{index}.png", "test/a.png", r"for their class: test/a\.png"),
        ("{split}/{kind}/{index}.png", "extra/cat/a.png", "extra is beside the directories test, train"),
    ],
)
def test_invalid_directory_is_reported(tmp_path, template, extra_file, message):
    write_layout(tmp_path, template)
    (tmp_path / extra_file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / extra_file).write_text("not an image")
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, images=tmp_path)


def test_empty_directory_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"no labels\.csv and no image file"):
        Options(images=tmp_path)


def test_symbolic_links_are_followed_and_cycles_are_reported(tmp_path):
    write_layout(tmp_path, "set/{kind}/{index}.png")
    (tmp_path / "set/cat").rename(tmp_path / "cats")
    (tmp_path / "set/cat").symlink_to(tmp_path / "cats")
    assert_classes(tmp_path / "set", has_split=False)
    (tmp_path / "cats/cycle").symlink_to(tmp_path / "set")
    with pytest.raises(InputError, match="cycle is a symbolic link"):
        Options(images=tmp_path / "set")


@pytest.mark.slow
def test_omniglot_loads_with_or_without_top_directory(get_data_file, tmp_path):
    with zipfile.ZipFile(get_data_file("images_background_small1.zip")) as archive:
        archive.extractall(tmp_path)
        alphabets = sorted(name.split("/")[1] for name in archive.namelist() if name.endswith(".png"))
    assert get_fingerprint(tmp_path) == get_fingerprint(tmp_path / "images_background_small1")
    env = gym.make(ENV_ID, images=tmp_path, block_length=10)
    rules = env.unwrapped.options.rules
    assert rules == tuple(f"class={name}" for name in sorted(set(alphabets)))
    assert (len(rules), len(alphabets), len(get_split_indices(tmp_path))) == (5, 2720, 1360)
    for image, info in [env.reset(seed=0), *(env.step(0)[::4] for _ in range(49))]:
        assert info["label"] == (rules[info["rule"]] == f"class={alphabets[info['factors'][-1]]}")
        assert image.min() < 64 < 192 < np.median(image)
