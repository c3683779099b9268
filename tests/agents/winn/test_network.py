"""The torch module against the paper's equation in NumPy, and the kernels' gradients against the module."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import wcst_env
from agents.backbone.small_cnn import SmallCNN
from agents.kernels.numba_network import NumbaNetwork
from agents.winn.model import LayerActivity, WiNN
from agents.winn.pretraining import on_kernels


@pytest.mark.parametrize(("modulation", "layers"), [("unit", [0, 1, 2]), ("channel", [0, 2])])
def test_model_matches_paper_equation(modulation, layers):
    model = WiNN.pretrained(pretraining="untrained", modulation=modulation, modulated_layers=layers)
    images = wcst_env.sample(["cube"], 3).images
    context = np.random.default_rng(0).normal(size=(3, 32))
    actual = model.activity(images, context)
    assert type(model) is WiNN
    assert type(actual[0]) is LayerActivity

    x = images / 127.5 - 1
    remaining_attention = context @ model.attention.detach().numpy()
    for layer, (shape, kernel, scale, shift) in enumerate(SmallCNN.load().layers):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = sliding_window_view(padded, kernel.shape[2:], (1, 2))[:, :: shape.stride, :: shape.stride]
        z = np.einsum("nhwcij,ocij->nhwo", windows, kernel)
        z = (z - z.mean((1, 2, 3), keepdims=True)) / np.sqrt(z.var((1, 2, 3), keepdims=True) + 1e-5)
        x = np.maximum(z * scale.reshape(z.shape[1:]) + shift.reshape(z.shape[1:]), 0)
        gain = np.ones_like(z)
        if layer in layers:
            layout = z.shape[1:] if modulation == "unit" else (1, 1, shape.channels)
            attention, remaining_attention = np.split(remaining_attention, [np.prod(layout)], axis=1)
            gain += attention.reshape(3, *layout)
        x = x * gain
        np.testing.assert_allclose(actual[layer].modulation.detach().movedim(1, -1), gain, atol=1e-5)
        np.testing.assert_allclose(actual[layer].activity.detach().movedim(1, -1), x, atol=1e-4)
    readout = model.readout.detach().numpy()
    expected_logits = x.reshape(3, -1) @ readout[:-1] + readout[-1]
    np.testing.assert_allclose(model(images, context).detach(), expected_logits, atol=1e-3)


def test_pretraining_kernels_match_model_gradients():
    model = WiNN.pretrained()
    images = torch.from_numpy(wcst_env.sample(["cube"], 5).images)
    samples = torch.tensor(np.random.default_rng(0).normal(0, 0.2, (5, 33))).float()
    contexts, logit_gradients = samples[:, :32], samples[:, 32]
    expected = model(images, contexts)
    actual = on_kernels.compute_logits(NumbaNetwork(SmallCNN.load()), model, images, contexts)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    weights = [model.attention, model.readout]
    gradients = [torch.autograd.grad(logits, weights, logit_gradients) for logits in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
