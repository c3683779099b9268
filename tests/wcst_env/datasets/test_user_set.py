"""Tests of the environment with a user's image set, in any file format."""

import copy
import tracemalloc
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import wcst_env
from tests.wcst_env.datasets.samples import (
    ENV_ID,
    IMAGE_COUNT,
    KINDS,
    PIXELS,
    SIZES,
    SPLITS,
    add_column,
    format_table,
    get_fingerprint,
    write_table,
)
from wcst_env import InputError, Options
from wcst_env.schedule import Schedule


@pytest.mark.parametrize("options", [{}, {"observation": "factors", "sampling": "independent"}])
def test_environment_checkers_pass(directory, options):
    from stable_baselines3.common.env_checker import check_env as check_sb3_env

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(ENV_ID, images=directory, **options).unwrapped)
        check_sb3_env(env := gym.make(ENV_ID, images=directory, **options))
    np.testing.assert_equal(copy.deepcopy(env).step(0), env.step(0))


def test_labels_match_table_and_pretraining_uses_other_images(directory):
    rules = ["Kind = black and white AND size=2.0", "kind=cat or kind=bär"]
    env = gym.make(ENV_ID, images=directory, sequences=2, block_length=60, rules=rules)
    assert env.unwrapped.options.rules == ("kind=black and white and size=2", "kind=bär or kind=cat")
    test_indices = set()
    for image, info in [env.reset(seed=0), *(env.step(0)[::4] for _ in range(239))]:
        index = int(image[32, 32, 0]) // 10
        is_black_and_white = KINDS[index] == "black and white"
        assert (
            info["label"] == [is_black_and_white and SIZES[index] == 2, not is_black_and_white][info["rule"]]
        )
        assert info["factors"][-1] == index
        test_indices.add(index)
    images, labels = wcst_env.sample(["kind=cat"], 400, images=str(directory))
    train_indices = images[:, 0, 0, 0] // 10
    assert labels[:, 0].tolist() == [KINDS[index] == "cat" for index in train_indices]
    assert len(test_indices) == len(set(train_indices)) == IMAGE_COUNT // 2
    assert test_indices.isdisjoint(train_indices)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"size": SIZES, "kind": KINDS}, "own-1:c88cd4bfa1efd1f0"),
        ({"kind": KINDS, "Split": SPLITS}, "own-1:4545e51377d81bd4"),
        ({"kind": KINDS, "id": range(IMAGE_COUNT), "size_id": SIZES}, "own-1:55087b209533314f"),
        ({"group": KINDS}, "own-1:34dcef25737c5ba1"),
    ],
)
def test_fingerprint_matches_version_0_6(tmp_path, columns, expected):
    np.savez(tmp_path / "set.npz", images=PIXELS, **columns)
    assert get_fingerprint(tmp_path / "set.npz") == expected


@pytest.mark.parametrize("name", ["labels.txt", "metadata.jsonl", "images.npy", "set.zip", "missing"])
def test_unsupported_path_lists_accepted_forms(tmp_path, name):
    if name != "missing":
        (tmp_path / name).write_text(format_table(), encoding="utf-8")
    with pytest.raises(InputError, match=rf"{name}.*subdirectory for each class.*labels\.csv.*\.npz"):
        Options(images=tmp_path / name, rules=["kind=cat"])


@pytest.mark.slow
def test_memory_does_not_grow_with_pixel_count(tmp_path):
    peaks = []
    for count in (600, 2400):
        images = np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
        np.savez(tmp_path / f"{count}.npz", images=images, kind=np.arange(count) % 3)
        tracemalloc.start()
        gym.make(ENV_ID, images=tmp_path / f"{count}.npz").reset()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 1800 * 64 * 64 * 3


def test_schedule_copy_keeps_pretraining_split(directory):
    options = Options(images=directory)
    schedule = Schedule(options, pretraining=True)
    copied_cells = copy.deepcopy(schedule).stimulus_set.cells
    np.testing.assert_array_equal(copied_cells, schedule.stimulus_set.cells)
    assert set(copied_cells[:, -1]).isdisjoint(Schedule(options).stimulus_set.cells[:, -1])


def test_sample_follows_edited_split(directory):
    for first, second, expected in (("train", "test", range(12)), ("test", "train", range(12, 24))):
        write_table(directory, format_table(add_column("split", [first] * 12 + [second] * 12)))
        images = wcst_env.sample(["size=1"], 200, images=str(directory)).images
        assert (np.unique(images) // 10).tolist() == list(expected)
