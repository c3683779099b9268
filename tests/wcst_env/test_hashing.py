"""Digests of this project's source, which key its caches."""

import pytest

from agents.storage import tensor_files, weight_cache
from wcst_env.common import hashing


@pytest.fixture
def source_root(tmp_path, monkeypatch):
    for name in ("agents/__init__.py", "agents/weights/backbone.safetensors", "wcst_env/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    monkeypatch.setattr(hashing, "ROOT", tmp_path)
    monkeypatch.setenv("WCST_CACHE", str(tmp_path / "cache"))
    return tmp_path


def test_hash_source_rejects_a_missing_module():
    with pytest.raises(ModuleNotFoundError, match=r"agents\.missing"):
        hashing.hash_source("agents", "agents.missing")


def test_cached_weights_are_retrained_after_the_backbone_changes(source_root):
    trained_paths = []

    def write_weights(path):
        trained_paths.append(path)
        tensor_files.write_file(path, "classifiers", {}, {})

    for content in ("old", "old", "new"):
        (source_root / "agents/weights/backbone.safetensors").write_text(content)
        weight_cache.load_or_train_cached_weights("classifiers", {}, write_weights)
    assert len(trained_paths) == 2
