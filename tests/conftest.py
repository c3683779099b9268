import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from agents.devices import resolve_device

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and resolve_device("auto") != "cuda":
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The cache directory of all test processes: `$WCST_TEST_CACHE`, or else a new temporary directory."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    directory = Path(os.environ.get("WCST_TEST_CACHE", directory))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WCST_CACHE", str(directory))
        yield directory


@pytest.fixture(autouse=True)
def isolated_imports(tmp_path_factory, monkeypatch):
    """Remove a test's temporary modules from `sys.modules`, because other tests reuse their names."""
    base = str(tmp_path_factory.getbasetemp())
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not entry.startswith(base)])
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(base):
            del sys.modules[name]


@pytest.fixture
def gpu():
    """The name of a CUDA device, which is simulated if the machine has none."""
    if resolve_device("auto") == "cuda":
        yield "cuda"
        return
    from tests.simulated_gpu import simulate_gpu

    with simulate_gpu():
        yield "cuda"


@pytest.fixture(scope="session")
def get_data_file():
    """Return a function that finds a published file in `$WCST_DATA`, and skips the test if it is missing."""

    def get_path(name):
        directory = os.environ.get("WCST_DATA")
        if not directory or not Path(directory, name).exists():
            pytest.skip(f"set WCST_DATA to a directory that contains {name}")
        return Path(directory, name)

    return get_path


@pytest.fixture(scope="session")
def real_sample(get_data_file):
    """Real 3D Shapes images: an npz of `images`, `factors` and `exact`."""
    return np.load(get_data_file("real_3dshapes_sample.npz"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The directory into which the project's wheel is installed. Its parent contains the wheel."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    directory, site = base / "wheel", base / "wheel" / "site"
    with FileLock(base / "wheel.lock"):
        if not site.exists():
            build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
            subprocess.run(build, cwd=Path(__file__).parents[1], check=True)
            install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site]
            subprocess.run([*install, *directory.glob("*.whl")], check=True)
    return site
