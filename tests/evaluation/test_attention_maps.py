"""The figure of where a context modulates activity."""

import numpy as np
import torch

import wcst_env
from agents.winn.model import WiNN
from evaluation.figures.attention import attention_maps


def test_attention_maps_are_zero_outside_modulated_units():
    model = WiNN.pretrained(pretraining="untrained", modulated_layers=[1])
    with torch.no_grad():
        model.attention.view(32, 8, 8, 32)[:, 2:] = 0  # only the top two rows of the map are modulated
    images = wcst_env.sample(["cube", "red wall", "blue floor"], 6).images
    figure = attention_maps(model, {"zeros": np.zeros(32), "ones": np.ones(32)}, images)
    zeros_map, ones_map = (np.asarray(axes.images[0].get_array()) for axes in figure.axes[1:4:2])
    assert not zeros_map.any()
    assert ones_map[:2].all()
    assert not ones_map[2:].any()
