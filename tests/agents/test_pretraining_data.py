"""Tests of the labelled images and the frozen features that users pretrain on."""

import numpy as np
import torch

import agents
import wcst_env
from agents.data import LabelledImages
from agents.winn.model import WiNN


def test_labelled_images_match_sample_and_features_match_unmodulated_model():
    images, labels = wcst_env.sample(["cube", "red wall"], 10, seed=3)
    batch = next(iter(torch.utils.data.DataLoader(LabelledImages(["cube", "red wall"], 10, seed=3), 10)))
    np.testing.assert_equal([tensor.numpy() for tensor in batch], [images, labels])
    for layer, layer_activity in enumerate(WiNN.pretrained().activity(images, torch.zeros(32))):
        expected = layer_activity.activity.detach().movedim(1, -1).flatten(1)
        np.testing.assert_allclose(agents.features(images, layer), expected, atol=1e-4)
        torch.testing.assert_close(agents.features(batch[0], layer), expected, atol=1e-4, rtol=0)
