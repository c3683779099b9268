"""The split into pretraining and test images."""

import gymnasium as gym
import numpy as np
import pytest

from tests.wcst_env.datasets.samples import (
    ENV_ID,
    IMAGE_COUNT,
    KINDS,
    PIXELS,
    ROWS,
    SPLITS,
    add_column,
    format_table,
    get_split_indices,
    write_images,
    write_table,
)
from wcst_env import InputError, Options
from wcst_env.datasets.sources import open_stimulus_set
from wcst_env.datasets.split import split_in_pairs


def save_random_images(path, **columns):
    count = len(next(iter(columns.values())))
    np.savez(
        path, images=np.random.default_rng(0).integers(256, size=(count, 4, 4), dtype=np.uint8), **columns
    )
    return path


@pytest.mark.parametrize("sizes", [(4, 4, 4), (20, 2, 6), (3, 5, 3)])
def test_splits_of_crossed_set_are_balanced(sizes):
    codes = np.indices(sizes).reshape(3, -1).T
    is_pretraining = split_in_pairs(codes, np.random.default_rng(0).permutation(len(codes)))
    for column in codes.T:
        assert abs(np.bincount(column, 2 * is_pretraining - 1)).max() <= 3


def test_duplicate_images_stay_in_one_split(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.tile(PIXELS, (2, 1, 1)), kind=KINDS * 2)
    indices = get_split_indices(tmp_path / "set.npz")
    assert len(indices) == IMAGE_COUNT
    assert indices == {(index + IMAGE_COUNT) % (2 * IMAGE_COUNT) for index in indices}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Split", ["Train"] * 18 + ["test"] * 6),
        ("set", SPLITS),
        ("set", ["train_set"] * 18 + ["test_set"] * 6),
        ("source", ["train2017"] * 18 + ["val2017"] * 6),
        ("subset", ["train"] * 18 + ["holdout"] * 6),
        ("part", ["trainset"] * 18 + ["held-out"] * 6),
        ("subset", ["train"] * 18 + ["val", "test"] * 3),
        ("Usage", ["Training"] * 18 + ["PublicTest", "PrivateTest"] * 3),
    ],
)
def test_split_column_is_used_under_any_name(directory, name, values):
    write_table(directory, format_table(add_column(name, values)))
    assert list(open_stimulus_set(str(directory)).values) == ["kind", "size"]
    assert get_split_indices(directory) == set(range(18, 24))
    assert get_split_indices(directory, pretraining=True) == set(range(18))


def test_class_named_train_is_not_a_split(directory):
    write_table(directory, format_table().replace("cat", "train"))
    assert "kind=train" in Options(images=directory).rules


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (add_column("set", ["trian", *SPLITS[1:]]), r"'set' is the split.*\(line 2\) has 'trian'"),
        (add_column("set", [*SPLITS[:-1], ""]), r"'set' is the split.*\(line 25\) has ''"),
        (add_column("a", SPLITS, add_column("b", SPLITS)), "columns 'b', 'a' all contain a split"),
        (add_column("is_train", [1] * 18 + [0] * 6), "column 'is_train' is named like a split"),
        (add_column("in_train", [1] * 18 + [0] * 6), "column 'in_train' is named like a split"),
        (add_column("train", ["TRUE"] * 18 + ["FALSE"] * 6), "column 'train' is named like a split"),
        (add_column("test", [0] * 18 + [1] * 6), "column 'test' is named like a split"),
        (add_column("partition", [0] * 18 + [1, 2] * 3), "column 'partition' is named like a split"),
        (add_column("subset", ["train"] * 18 + ["query"] * 6), "'subset' is the split.* has 'query'"),
        (add_column("split", ["train"] * 18 + ["not train"] * 6), "'split' is the split.* has 'not train'"),
        (add_column("group", [*range(23), 0], add_column("split", SPLITS)), "'group' occur in both.*line 25"),
        (add_column("group", ["a", *[""] * 11, "b", *[""] * 11]), r"\(line 3\) has none, as when merged"),
        (add_column("group", ["a"] * IMAGE_COUNT), "all images form one group by 'group'"),
    ],
)
def test_invalid_split_is_reported(directory, rows, message):
    write_table(directory, format_table(rows))
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, images=directory)


def test_duplicates_across_splits_are_counted_and_named(directory):
    write_images(directory, [name for name, *_ in ROWS[19:24]], PIXELS[:5])
    write_table(directory, format_table(add_column("split", SPLITS)))
    with pytest.raises(InputError, match="5 of the images are duplicates") as error:
        gym.make(ENV_ID, images=directory)
    for index in range(5):
        assert f"sub/{index}.png (line {index + 2}) = sub/{index + 18}.png" in str(error.value)


@pytest.mark.parametrize("name", ["group", "ID", "photo_id", "photoId", "photo"])
def test_png_and_jpeg_of_one_photo_stay_in_one_split(tmp_path, name):
    photos = np.random.default_rng(0).integers(256, size=(100, 8, 8), dtype=np.uint8)
    rows = [(f"{i}.{suffix}", "ab"[i % 2], f"p{i}") for i in range(100) for suffix in ("png", "jpg")]
    write_images(tmp_path, [row[0] for row in rows], photos.repeat(2, axis=0))
    write_table(tmp_path, format_table([("file", "kind", name), *rows]))
    assert Options(images=tmp_path).rules == ("kind=a", "kind=b")
    test_photos, train_photos = (
        {i // 2 for i in get_split_indices(tmp_path, pretraining)} for pretraining in (False, True)
    )
    assert test_photos.isdisjoint(train_photos)
    assert np.bincount([photo % 2 for photo in test_photos]).tolist() == [25, 25]


def test_groups_are_merged_through_copies_and_other_ids(tmp_path):
    images = PIXELS.copy()
    images[2] = images[1]
    photo_ids = [*range(4), 3, *range(5, 24)]
    groups = [str(index // 2) if index < 20 else "" for index in range(IMAGE_COUNT)]
    np.savez(tmp_path / "set.npz", images=images, kind=KINDS, group=groups, photo_id=photo_ids)
    indices = get_split_indices(tmp_path / "set.npz")
    assert len(indices & set(range(6))) in (0, 6)
    assert all((index in indices) == (index + 1 in indices) for index in range(6, 20, 2))
    assert 10 <= len(indices) <= 14


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"class_id": np.arange(120) // 4, "kind": np.arange(120) // 40}, "class_id"),
        ({"category_id": np.arange(120) % 5, "kind": np.arange(120) // 40}, "category_id"),
        ({"color_id": np.arange(120) % 5, "kind": np.arange(120) // 40}, "color_id"),
        ({"pose_id": np.arange(120) % 5}, "pose_id"),
        ({"pose_id": np.arange(120) % 5, "kind": np.arange(120) // 40, "group": np.arange(120)}, "pose_id"),
        ({"hybrid": np.arange(120) % 5, "kind": np.arange(120) // 40}, "hybrid"),
        ({"person_id": np.arange(120) // 4}, "person_id"),
        ({"letter": np.arange(52) // 2, "case": np.arange(52) % 2}, "letter"),
    ],
)
def test_classes_are_not_groups(tmp_path, columns, name):
    path = save_random_images(tmp_path / "set.npz", **columns)
    assert f"{name}=0" in Options(images=path).rules
    assert set(columns[name][list(get_split_indices(path))]) == set(columns[name])


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("patientid", np.arange(120) // 6),
        ("id_photo", np.arange(120) // 6),
        ("photo", np.arange(30) // 2),
        ("photo", np.arange(101) // 2),
    ],
)
def test_id_with_many_values_stays_in_one_split(tmp_path, name, ids):
    path = save_random_images(tmp_path / "set.npz", kind=ids % 2, **{name: ids})
    assert Options(images=path).rules == ("kind=0", "kind=1")
    test_ids, train_ids = (
        set(ids[list(get_split_indices(path, pretraining))]) for pretraining in (False, True)
    )
    assert test_ids.isdisjoint(train_ids)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("patient_id", np.arange(120) // 12),
        ("patient_id", np.arange(5000) // 100),
        ("Patient", np.arange(120) // 12),
        ("pose_id", np.arange(120) % 5),
        ("source", np.arange(30) // 2),
        ("source", np.arange(101) // 2),
    ],
)
def test_ambiguous_id_is_refused_until_renamed(tmp_path, name, ids):
    path = save_random_images(tmp_path / "set.npz", kind=ids % 2, **{name: ids})
    with pytest.raises(InputError, match=f"column '{name}' may be an ID.*'group'.*'{name}_label'"):
        Options(images=path, rules=["kind=0"])
    path = save_random_images(tmp_path / "group.npz", kind=ids % 2, group=ids)
    assert Options(images=path).rules == ("kind=0", "kind=1")
    path = save_random_images(tmp_path / "label.npz", kind=ids % 2, **{f"{name}_label": ids})
    assert Options(images=path, rules=[f"{name}_label=0"]).rules == (f"{name}_label=0",)


def test_ids_may_restart_in_each_split(tmp_path):
    path = save_random_images(tmp_path / "set.npz", kind=KINDS, id=[*range(18), *range(6)], split=SPLITS)
    assert get_split_indices(path) == set(range(18, 24))


def test_rule_about_group_explains_split(tmp_path):
    path = save_random_images(tmp_path / "set.npz", kind=KINDS, group=["a", "b"] * 12)
    with pytest.raises(InputError, match="same value of 'group' stay in one split"):
        gym.make(ENV_ID, images=path, rules=["group=a"])
