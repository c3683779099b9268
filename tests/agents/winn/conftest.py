import numpy as np
import pytest

from agents.backbone.small_cnn import SmallCNN, compute_layer_shapes
from agents.storage import tensor_files


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """The path of a backbone of two layers, with strides that leave a remainder."""
    backbone = SmallCNN.make_random(compute_layer_shapes((5, 12), (7, 4), (5, 3)), np.random.default_rng(0))
    path = tmp_path_factory.mktemp("backbone") / "backbone.safetensors"
    tensor_files.write_file(path, "backbone", backbone.arrays, {"strides": [5, 3]})
    return str(path)
