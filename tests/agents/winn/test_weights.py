"""Pretraining of backbones and slow weights, and the validation and caching of the results."""

import dataclasses
import errno
import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import agents
from agents.backbone.small_cnn import SmallCNN
from agents.storage import tensor_files, user_training
from agents.winn.model import WiNN
from agents.winn.pretraining import attention
from agents.winn.pretraining.backbone import pretrain_backbone
from agents.winn.pretraining.options import AttentionTraining, BackboneTraining
from wcst_env import InputError

ENV_ID = "wcst_env:WCST3DShapes-v0"


def read_loss(path, kind):
    return tensor_files.read_file(path, kind)[1]["loss"]


@pytest.mark.parametrize("source", ["miniecoset", "directory"])
def test_backbone_learns_to_classify(source, tmp_path):
    labels = np.arange(12) % 3
    images = (
        np.random.default_rng(0).integers(100, size=(12, 64, 64, 3)) + 150 * np.eye(3)[labels][:, None, None]
    ).astype("u1")
    data = tmp_path / source
    if source == "miniecoset":
        with pytest.importorskip("h5py").File(data, "w") as file:
            file["train/data"], file["train/labels"] = images, labels
    else:
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (data / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).resize((90, 70)).save(data / str(label) / f"{index}.png")
    pretrain_backbone(BackboneTraining(tmp_path / "b", data, steps=20, batch=8))
    assert read_loss(tmp_path / "b", "backbone") < 0.1


def test_missing_miniecoset_file_is_reported(tmp_path):
    pytest.importorskip("h5py")
    with pytest.raises(InputError, match="MiniEcoset"):
        pretrain_backbone(BackboneTraining(tmp_path / "b", tmp_path / "missing.h5"))


def test_distillation_fits_teacher(tmp_path, monkeypatch):
    """The teacher is a ResNet-18 with random weights, so that the test needs no download."""
    import torchvision
    from safetensors.torch import save_file

    with torch.random.fork_rng():
        torch.manual_seed(0)
        save_file(torchvision.models.resnet18().state_dict(), tmp_path / "teacher")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: tmp_path / "teacher")
    pretrain_backbone(BackboneTraining(tmp_path / "b", pictures=32, steps=60, batch=16))
    assert read_loss(tmp_path / "b", "backbone") < 0.5  # the targets have variance 1


def test_failed_download_and_torch_checkpoint_raise_input_error(tmp_path, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match="network connection"):
        pretrain_backbone(BackboneTraining(tmp_path / "b"))
    torch.save({"conv1.weight": torch.ones(3)}, tmp_path / "resnet18.pth")
    with pytest.raises(InputError, match=r"not a complete backbone file.*backbone='resnet18'"):
        agents.make("winn", gym.make(ENV_ID), backbone=tmp_path / "resnet18.pth")


def test_loaded_agent_keeps_memory_after_code_change(tmp_path, monkeypatch):
    from agents.memory import pretrain

    original_pretrain, seeds = pretrain.pretrain_memory, iter(range(9))
    monkeypatch.setattr(
        pretrain,
        "pretrain_memory",
        lambda options: original_pretrain(dataclasses.replace(options, steps=1, seed=next(seeds))),
    )
    agents.save(
        agents.make("winn-rnn-fw", gym.make(ENV_ID), context_size=3, pretraining="untrained"), tmp_path / "a"
    )
    monkeypatch.setattr("agents.storage.weight_cache.hash_source", lambda *_: "another release")
    agents.save(agents.load(tmp_path / "a", gym.make(ENV_ID)), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_weights_file_is_accepted_only_for_its_rules_and_network(tmp_path):
    rules, path = ("red wall", "green floor"), tmp_path / "attention"
    attention.pretrain_attention(AttentionTraining(out=path, rules=rules, steps=80))
    assert read_loss(path, "attention") < 0.2
    assert set(tensor_files.read_file(path, "attention")[0]) == {"attention", "readout"}  # and no contexts
    agents.make("winn", gym.make(ENV_ID, rules=rules[::-1]), weights=path)
    agents.make("winn", gym.make(ENV_ID), weights=path, pretraining_rules=rules)
    with pytest.raises(InputError, match="was made for rules"):
        agents.make("winn", gym.make(ENV_ID), weights=path)
    with pytest.raises(InputError, match="was made for context_size 32, not 8"):
        agents.make("winn", gym.make(ENV_ID, rules=rules), weights=path, context_size=8)
    with pytest.raises(InputError, match="was made for modulation unit, not channel"):
        agents.make("winn", gym.make(ENV_ID, rules=rules), weights=path, modulation="channel")
    other = {name: values * 2 for name, values in SmallCNN.load().arrays.items()}
    tensor_files.write_file(tmp_path / "backbone", "backbone", other, {"strides": [4, 2, 2]})
    with pytest.raises(InputError, match="was made for backbone"):
        agents.make("winn", gym.make(ENV_ID, rules=rules), weights=path, backbone=tmp_path / "backbone")


@pytest.fixture
def pretrainings(tmp_path, monkeypatch):
    """Limit pretraining to 10 steps and a temporary cache, and return the list of each call's options."""
    calls, pretrain = [], attention.pretrain_attention

    def record_and_shorten_pretraining(options):
        calls.append(options)
        return pretrain(dataclasses.replace(options, steps=10))

    monkeypatch.setattr(attention, "pretrain_attention", record_and_shorten_pretraining)
    monkeypatch.setattr("agents.storage.weight_cache.get_cache_directory", lambda: tmp_path / "cache")
    return calls


def test_weights_are_cached_and_retrained_if_corrupt(tmp_path, pretrainings):
    def load_attention(**settings):
        return WiNN.of(
            agents.make("winn", gym.make(ENV_ID, rules=["pink wall", "capsule"]), **settings)
        ).attention.detach()

    first = load_attention(seed=0)
    np.testing.assert_array_equal(load_attention(seed=1), first)
    assert len(pretrainings) == 1
    (cached_file,) = tmp_path.glob("cache/*.safetensors")
    cached_file.write_bytes(cached_file.read_bytes()[:-4] + b"oops")
    np.testing.assert_array_equal(load_attention(seed=0), first)
    assert not np.array_equal(load_attention(seed=0, own_weights=True), first)
    assert len(pretrainings) == 3


CLAMPED_MODEL = """
from agents.winn.model import WiNN

class Clamped(WiNN):
    def modulate(self, features, attention):
        return features * (1 + attention.clamp(-3, 3))
"""


def test_user_model_is_pretrained_after_edit_and_per_command(tmp_path, pretrainings):
    model_file = tmp_path / "clamped.py"

    def count_pretrainings():
        WiNN.pretrained(model=f"{model_file}:Clamped")
        return len(pretrainings)

    model_file.write_text(CLAMPED_MODEL)
    assert [count_pretrainings(), count_pretrainings()] == [1, 2]
    with user_training.use_directory(tmp_path / "command"):
        assert [count_pretrainings(), count_pretrainings()] == [3, 3]
        model_file.write_text(CLAMPED_MODEL.replace("-3, 3", "-30, 30"))
        assert count_pretrainings() == 4
    assert not list(tmp_path.glob("cache/*"))


def test_models_with_different_closures_do_not_share_weights(pretrainings, tmp_path):
    def build_model_class(limit):
        class Clamped(WiNN):
            def modulate(self, features, attention):
                return features * (1 + attention.clamp(-limit, limit))

        return Clamped

    narrow, wide = build_model_class(3), build_model_class(30)
    for model in (narrow, wide, narrow):
        with user_training.use_directory(tmp_path / "command"):
            WiNN.pretrained(model=model)
    assert [options.model for options in pretrainings] == [narrow, wide]


class ScaledModel(WiNN):
    factor = 1

    def modulate(self, features, attention):
        return features * (1 + self.factor * attention)


def test_model_is_pretrained_after_class_attribute_changes(pretrainings, monkeypatch):
    for factor in (1, 2, 1):
        monkeypatch.setattr(ScaledModel, "factor", factor)
        ScaledModel.pretrained()
    assert len(pretrainings) == 3


class TrainableStageModel(WiNN):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.stages[-1].requires_grad_(True)


@pytest.mark.parametrize(
    ("name", "model", "expected_count"),
    [
        ("winn", ScaledModel, 1),
        pytest.param("winn-recall(capacity=2)", ScaledModel, 1, marks=pytest.mark.slow),
        ("winn", TrainableStageModel, 2),
    ],
)
def test_load_pretrains_only_if_a_stage_is_trainable(name, model, expected_count, tmp_path, pretrainings):
    env = gym.make(ENV_ID, rules=["red wall", "cube"])
    agent = agents.make(name, env, model=model)
    agents.save(agent, tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent", env, model=model)
    assert len(pretrainings) == expected_count
    torch.testing.assert_close(WiNN.of(loaded).state_dict(), WiNN.of(agent).state_dict(), rtol=0, atol=0)


def write_image_set(path, seed):
    images = np.random.default_rng(seed).integers(256, size=(16, 64, 64, 3), dtype=np.uint8)
    np.savez(path, images=images, kind=np.arange(16) % 2)


def test_cache_key_covers_image_content_and_library_versions(tmp_path, pretrainings, monkeypatch):
    def count_pretrainings(name, seed):
        write_image_set(tmp_path / name, seed)
        agents.make("winn", gym.make(ENV_ID, images=tmp_path / name))
        return len(pretrainings)

    assert [count_pretrainings("a.npz", 0), count_pretrainings("copy.npz", 0)] == [1, 1]
    assert count_pretrainings("a.npz", 1) == 2
    monkeypatch.setattr("agents.storage.weight_cache.get_library_version", lambda library: "99")
    assert count_pretrainings("a.npz", 1) == 3


def test_weights_are_not_cached_if_images_change_during_pretraining(tmp_path, pretrainings, monkeypatch):
    path, pretrain = tmp_path / "images.npz", attention.pretrain_attention
    write_image_set(path, 0)
    monkeypatch.setattr(
        attention, "pretrain_attention", lambda options: write_image_set(path, 1) or pretrain(options)
    )
    with pytest.raises(InputError, match="changed during pretraining"):
        agents.make("winn", gym.make(ENV_ID, images=path))
    assert not list(tmp_path.glob("cache/*.safetensors"))


def test_full_disk_in_pretraining_raises_input_error(tmp_path, pretrainings, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    WiNN.pretrained(context_size=2)  # fills the other caches first
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match=r"Cannot store weights in .*No space left.*WCST_CACHE"):
        WiNN.pretrained(context_size=3)
    assert not list(tmp_path.glob("cache/*.partial"))


def test_file_of_other_kind_or_newer_format_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="is a backbone file"):
        tensor_files.read_file(tensor_files.SHIPPED_DIRECTORY / "backbone.safetensors", "attention")
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT", 99)
        tensor_files.write_file(tmp_path / "new", "attention", {}, {})
    with pytest.raises(InputError, match="newer release"):
        tensor_files.read_file(tmp_path / "new", "attention")
