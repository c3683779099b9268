"""The renderer, its kernel, and observations on a device."""

import colorsys
import copy
import functools
import hashlib

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import wcst_env
from wcst_env import InputError, factors
from wcst_env.rendering import render_kernel, renderer, scene

SCENES = np.random.default_rng(0).integers(factors.SIZES, size=(40, 6))


def test_rendered_images_are_close_to_real_images(real_sample):
    exact = real_sample["exact"]
    rendered = wcst_env.render(real_sample["factors"][exact])
    assert np.abs(rendered.astype(int) - real_sample["images"][exact]).mean() <= 1.2


def test_summed_layers_match_pillow_downsampling():
    for *hues, scale, shape, orientation in SCENES[:8]:
        shading = scene.View(factors.ORIENTATIONS[orientation]).shade_solid(
            scene.Solid(shape, factors.SCALES[scale])
        )
        materials = np.array([*(colorsys.hsv_to_rgb(hue / 10, 1, 1) for hue in hues), scene.SKY_COLOUR])
        samples = np.clip(
            materials[shading.surface] * shading.gain[..., None] + shading.white[..., None], 0, 1
        )
        planes = [
            Image.fromarray(255 * plane.astype("f4")).resize((64, 64), Image.LANCZOS)
            for plane in samples.transpose(2, 0, 1)
        ]
        image = wcst_env.render([[*hues, scale, shape, orientation]])[0]
        np.testing.assert_allclose(image, np.clip(np.dstack(planes), 0, 255), atol=0.55)


def test_tables_match_machine_independent_digest():
    tables = renderer.get_renderer()
    assert (
        hashlib.sha256(tables.bands.tobytes() + tables.layers.tobytes()).hexdigest()[:16]
        == "9a4575008a3a470a"
    )


@pytest.mark.parametrize(
    "invalid_factors", [[0] * 6, [[0.0] * 6], [[0, 0, 0, 0, 4, 0]], [[-1, 0, 0, 0, 0, 0]]]
)
def test_render_rejects_invalid_factors(invalid_factors):
    with pytest.raises(InputError, match="Factor"):
        wcst_env.render(invalid_factors)


def test_damaged_table_cache_is_rebuilt(tmp_path, monkeypatch):
    bands, layers = np.arange(4096, dtype=np.int16), np.zeros(1, np.int32)
    monkeypatch.setenv("WCST_CACHE", str(tmp_path))
    monkeypatch.setattr(renderer, "build_tables", lambda: (bands, layers))
    get_uncached_renderer = renderer.get_renderer.__wrapped__
    get_uncached_renderer()
    assert get_uncached_renderer().bands is not bands  # an intact file is loaded
    (path,) = tmp_path.glob("*.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert get_uncached_renderer().bands is bands
    np.testing.assert_array_equal(np.load(path)["bands"], bands)


def test_numba_kernel_matches_numpy():
    scenes, tables = np.random.default_rng(1).integers(factors.SIZES, size=(3000, 6)), renderer.get_renderer()
    images = np.zeros((2, 3000, 64, 64, 3), np.uint8)
    renderer.sum_layers(tables.bands, tables.layers, scenes, images[0], 7)
    render_kernel.sum_layers(tables.bands, tables.layers, scenes, images[1])
    assert images.any()
    np.testing.assert_array_equal(*images)


@pytest.mark.parametrize("observation", ["image", "factors"])
def test_vector_env_observations_match_on_device(gpu, observation):
    options = {"observation": observation, "sequences": 1, "block_length": 2}
    numpy_env = gym.make_vec("WCST3DShapes-v0", 3, **options)
    env = gym.make_vec(
        "WCST3DShapes-v0", 3, asarray=functools.partial(torch.as_tensor, device=gpu), **options
    )
    pairs = [(numpy_env.reset(seed=0)[0], env.reset(seed=0)[0])]
    for step in range(30):
        env = copy.deepcopy(env) if step == 9 else env
        pairs.append((numpy_env.step([0, 1, 1])[0], env.step(torch.tensor([0, 1, 1], device=gpu))[0]))
    for expected, actual in pairs:
        assert actual.is_cuda
        np.testing.assert_array_equal(actual.cpu().numpy(), expected, strict=True)
    with pytest.raises(InputError, match="asarray must be a function"):
        gym.make_vec("WCST3DShapes-v0", 3, asarray="cuda")
