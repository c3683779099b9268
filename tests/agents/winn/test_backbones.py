"""torchvision networks as backbones, with torchvision's own preprocessing and forward pass as the oracle."""

import gymnasium as gym
import pytest
import torch
from torch import nn
from torchvision import models

import agents
from agents.storage import tensor_files
from agents.winn import backbones
from agents.winn.model import WiNN
from agents.winn.pretraining.attention import pretrain_attention
from agents.winn.pretraining.options import AttentionTraining
from wcst_env import InputError

IMAGES = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def downloads(monkeypatch):
    """Replace each download with random weights, and return the list of the weights that were requested."""
    requested = []

    def record_download(weights, **options):
        requested.append(weights)
        return {}

    monkeypatch.setattr(backbones, "HUB_WEIGHTS", {})
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", record_download)
    monkeypatch.setattr(nn.Module, "load_state_dict", lambda *arguments, **options: None)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield requested


class ForwardStopped(Exception):
    """Ends a forward pass at the layer under test."""


def get_block_output(network, block, inputs):
    def stop_forward(module, arguments, output):
        raise ForwardStopped(output)

    with block.register_forward_hook(stop_forward), pytest.raises(ForwardStopped) as stopped:
        network(inputs)
    return stopped.value.args[0]


@pytest.mark.filterwarnings("ignore:auxiliary heads")
@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "googlenet",
        pytest.param("inception_v3", marks=pytest.mark.slow),
        pytest.param("efficientnet_v2_l", marks=pytest.mark.slow),
        "regnet_x_400mf",
    ],
)
def test_stages_match_torchvision_forward_pass(name, downloads):
    network = backbones.imagenet_network(name).requires_grad_(False)
    stages = backbones.cut(network)
    preprocess = models.get_model_weights(name).DEFAULT.transforms(crop_size=64, resize_size=64)
    x = IMAGES / 127.5 - 1
    for stage in stages:
        x = stage[:-1](x)  # without the LayerNorm that `cut` appends
        expected = get_block_output(network, stage[-2], preprocess(IMAGES))
        assert (x - expected).double().norm() < 1e-4 * expected.double().norm()


def test_cut_uses_explicit_normalization():
    network = models.squeezenet1_1()
    normalize = backbones.cut(network, mean=(0, 0.5, 1), std=(1, 0.5, 0.25))[0][0]
    assert normalize(torch.ones(3, 1, 1)).flatten().tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="3 values"):
        backbones.cut(network, mean=(0.5,))


def test_default_normalization_keeps_checksum_of_stored_weights(downloads):
    state_dict = backbones.load_imagenet_stages("squeezenet1_1")[0][0].state_dict()
    checksum = tensor_files.compute_checksum({key: value.numpy() for key, value in state_dict.items()})
    assert checksum == "e611b271f0e7a0a9"  # computed with release 0.6.0


@pytest.mark.parametrize("name", ["vit_h_14", "swin_t", "maxvit_t"])
def test_uncuttable_network_is_rejected_before_download(name, downloads):
    with pytest.raises(InputError, match="cannot be cut"):
        backbones.load_imagenet_stages(name)
    assert not downloads


@pytest.mark.parametrize("name", ["regnet_x_400mf", "googlenet"])
@pytest.mark.filterwarnings("ignore:auxiliary heads")
def test_cuttable_network_is_downloaded(name, downloads):
    assert [shape[1] for shape in WiNN(backbones.load_imagenet_stages(name)).shapes] == [16, 8, 4]
    assert downloads


def test_training_mode_keeps_batch_norm_statistics():
    model, images = WiNN(backbones.cut(models.resnet18())), IMAGES.movedim(1, -1)
    model.dropout = nn.Dropout().eval()
    expected = {name: buffer.clone() for name, buffer in model.named_buffers()}
    model.train()(images, torch.zeros(32))
    torch.testing.assert_close(dict(model.named_buffers()), expected, rtol=0, atol=0)
    assert model.training and model.dropout.training


def make_small_network(name):
    """Return a small stub for `imagenet_network(name)`, with the same attributes of preprocessing."""
    network = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 2, 2), nn.Conv2d(4, 4, 2, 2))
    if name == "efficientnet_v2_l":
        network.input_mean = network.input_std = (0.5, 0.5, 0.5)
    else:
        network.transform_input = True
    return network


@pytest.mark.parametrize("name", ["googlenet", "efficientnet_v2_l"])
@pytest.mark.parametrize("agent_name", ["winn", "winn-recall(capacity=2)"])
def test_stored_weights_and_agents_keep_their_normalization(name, agent_name, tmp_path, monkeypatch):
    def load_released_stages(name):
        """Return the stages of version 0.6.0, which ignored the network's own preprocessing."""
        return backbones.cut(nn.Sequential(*make_small_network(name)))

    def store_files(directory, load_stages):
        monkeypatch.setattr(backbones, "load_imagenet_stages", load_stages)
        directory.mkdir()
        pretrain_attention(AttentionTraining(out=directory / "weights", rules=rules, backbone=name, steps=10))
        agent = agents.make(agent_name, env, backbone=name, pretraining="untrained")
        agents.save(agent, directory / "agent")
        return compute_logits(directory, agent)

    def compute_logits(directory, agent):
        """Return the logits of the weights file's model and of `agent`'s model, and `agent`'s first loss."""
        from_file = WiNN.pretrained(backbone=name, weights=directory / "weights", pretraining_rules=rules)
        images = IMAGES.movedim(1, -1)
        logits = [model(images, torch.ones(32)).tolist() for model in (from_file, WiNN.of(agent))]
        agent.act(images[0].numpy())
        agent.observe(agents.Feedback(1.0, images[0].numpy(), False))
        return [*logits, agent.diagnostics()["loss"]]

    rules = ["red wall", "cube"]
    env = gym.make("wcst_env:WCST3DShapes-v0", rules=rules)
    released = store_files(tmp_path / "released", load_released_stages)
    current = store_files(tmp_path / "current", lambda name: backbones.cut(make_small_network(name)))
    assert released[1] != current[1]  # equal slow weights, so only the normalisation differs
    for directory, expected in ((tmp_path / "released", released), (tmp_path / "current", current)):
        agents.save(agents.load(directory / "agent", env), directory / "saved again")
        assert compute_logits(directory, agents.load(directory / "saved again", env)) == expected
