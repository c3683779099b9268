"""A seed's trials never change, even if NumPy changes a `Generator` method."""

import hashlib
import json
from pathlib import Path

import pytest

import trajectory_env
import wcst_env
from evaluation import suites
from tests.stream_digests import hash_stream, quantise_values, write_image_set
from wcst_env.datasets.sources import open_stimulus_set
from wcst_env.sampling import sample_labelled_scenes

STREAMS = json.loads((Path(__file__).parent / "stored" / "streams.json").read_text())


@pytest.mark.parametrize("name", STREAMS)
def test_stream_matches_released_digest(name, tmp_path):
    stream = STREAMS[name]
    options = dict(stream["options"])
    if "images" in options:
        options["images"] = write_image_set(tmp_path / options["images"])
    digest = hash_stream(stream["env"], options, stream["step_count"], stream["reset_options"])
    assert digest == stream["sha256"]


@pytest.mark.parametrize("task", ["wcst", "trajectory"])
def test_suite_settings_match_released_options(task):
    suite, prefix = suites.get_suite(task), f"{task} suite "
    options = {prefix + name: {**suite.common, **setting.env} for name, setting in suite.settings.items()}
    expected = {name: stream["options"] for name, stream in STREAMS.items() if name.startswith(prefix)}
    assert json.loads(json.dumps(options)) == expected


def test_pretraining_samples_match_released_digests():
    factors, _ = sample_labelled_scenes(open_stimulus_set("rendered"), ["red wall", "cube"], 50, 3)
    labels = wcst_env.sample(["red wall", "cube"], 50, 3).labels
    curves = trajectory_env.Options(sizes=(0.7, 1.3)).family.sample(5, 20, 3)
    digests = [
        hashlib.sha256(array.tobytes()).hexdigest()[:16]
        for array in (labels, quantise_values(factors), quantise_values(curves))
    ]
    assert digests == ["a25ab17ad783b174", "a3b6314699ed5169", "d71fd872e0d0950f"]
