"""Loading and isolating users' agents, and the arguments and helpers that they receive."""

import subprocess
import sys
import traceback

import gymnasium as gym
import pandas as pd
import pytest

import agents
import wcst_env
from agents.spec import derive_user_seed
from evaluation.config import build_config
from evaluation.experiment import run
from evaluation.running.planning import plan_runs
from evaluation.running.runs import make_batch
from wcst_env import InputError
from wcst_env.common import plugins

SMALL_ENV = {"sequences": 2, "block_length": 10, "block_length_jitter": 4}


@pytest.mark.usefixtures("in_process")
def test_local_class_and_entry_point_run_as_agents(project):
    class Local:
        name = "local"

        def __init__(self, observation_space, action_space, seed, answer=0):
            self.act, self.observe = lambda observation: answer, lambda feedback: None

        act = observe = print

    (project / "pack-1.dist-info").mkdir()
    (project / "pack-1.dist-info" / "METADATA").write_text("Name: pack\nVersion: 1")
    (project / "pack-1.dist-info" / "entry_points.txt").write_text("[wcst.agents]\nflip = mine:Coin")
    sys.path.append(str(project))
    results = run(agents=[(Local, {"answer": 1}), "FLIP(bias=0)"], seeds=1, jobs=1, env=SMALL_ENV).whole()
    assert {stored.agent: set(stored.log()["action"]) for stored in results.runs} == {
        "local(answer=1)": {1},
        "flip(bias=0)": {0},
    }


ANNOTATED_SOURCE = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from gymnasium import Space
    from numpy import ndarray

class Typed:
    def __init__(self, observation_space: Space, action_space: Space, seed: int, answer: int = 0): ...
    def act(self, observation: ndarray) -> int:
        return 1
    def observe(self, feedback: ndarray) -> None: ...

class Detector:
    def __call__(self, loss: ndarray) -> bool:
        return False
"""


@pytest.mark.usefixtures("in_process")
def test_annotations_may_use_type_checking_imports(project):
    (project / "typed.py").write_text(ANNOTATED_SOURCE)
    names = ["typed.py:Typed(answer=1)", "winn(detector='typed.py:Detector')"]
    assert len(run(agents=names, seeds=1, jobs=1, env=SMALL_ENV).whole().runs) == 2


def test_script_class_with_undefined_annotation_is_rejected(project):
    notebook = {"__name__": "__main__"}
    exec(ANNOTATED_SOURCE, notebook)
    with pytest.raises(InputError, match="Typed names Space, which is not defined"):
        run(agents=[notebook["Typed"]], seeds=1, env=SMALL_ENV)


VARIANT_SOURCE = """
import numpy as np
from model import ANSWER
rng = np.random.default_rng(0)

class Variant:
    def __init__(self, observation_space, action_space, seed, notes=None):
        self.draw = rng.random()
    def act(self, observation):
        return ANSWER
    def observe(self, feedback): ...
    def diagnostics(self):
        return {"draw": self.draw, "detected": np.array([False])}
"""


@pytest.mark.slow
def test_plugins_share_no_modules_or_state_and_user_files_are_kept(project):
    for answer in (0, 1):
        (project / f"v ({answer})").mkdir()
        (project / f"v ({answer})" / "agent.py").write_text(VARIANT_SOURCE)
        (project / f"v ({answer})" / "model.py").write_text(f"ANSWER = {answer}")
    (project / "checkpoints").mkdir()
    (project / "checkpoints" / "best.pt").write_text("weights")
    names = [f"v ({answer})/agent.py:Variant(name='{answer}')" for answer in (0, 1)]
    results = run(agents=names, seeds=2, jobs=1, env=SMALL_ENV, out=".").whole()
    assert all(set(stored.log()["action"]) == {int(stored.agent)} for stored in results.runs)
    assert len({stored.log()["draw"][0] for stored in results.runs}) == 1
    assert results.summary["detections"].eq(0).all()
    assert (project / "checkpoints" / "best.pt").exists()


POOL_SOURCE = """
import multiprocessing
from mine import Coin

def compute_square(x):
    return x * x

class Pooled(Coin):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        with multiprocessing.get_context(METHOD).Pool(1) as pool:
            assert pool.map(compute_square, [3]) == [9]
"""
LOADER_SOURCE = """
class Loader(Pooled):
    def __init__(self, *arguments):
        from torch.utils.data import DataLoader
        from agents.data import LabelledImages
        super().__init__(*arguments)
        assert len(list(DataLoader(LabelledImages(["cube"], 8), 4, num_workers=1))) == 2
"""
POOL_SCRIPT = """
from evaluation.experiment import run
run(agents=[Pooled], seeds=1, env={"sequences": 1, "block_length": 1}, time_limit=120).whole()
"""


@pytest.mark.slow
def test_plugin_can_start_processes(project):
    (project / "custom.py").write_text(POOL_SOURCE + "METHOD = 'spawn'" + LOADER_SOURCE)
    assert run(agents=["custom.py:Loader"], seeds=1, env=SMALL_ENV, time_limit=120).failures == []
    (project / "script.py").write_text(POOL_SOURCE + "METHOD = None" + POOL_SCRIPT)
    subprocess.run([sys.executable, "script.py"], check=True)


@pytest.mark.slow
def test_user_agents_directory_and_relative_imports_load(project):
    files = {
        "agents/constants.py": "BIAS = 1.0",
        "agents/custom.py": "from agents import Feedback\nfrom mine import Coin\nclass Custom(Coin):\n"
        "    def act(self, observation):\n        from agents.constants import BIAS\n"
        "        self.bias = BIAS\n        return super().act(observation)",
        "pack/__init__.py": "",
        "pack/base.py": "from mine import Coin",
        "pack/agent.py": "from .base import Coin",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    names = ["agents/custom.py:Custom", "agents.custom:Custom(name='module')", "pack/agent.py:Coin(bias=1)"]
    assert run(agents=names, seeds=1, env=SMALL_ENV).whole().trials()["action"].eq(1).all()


def test_make_reloads_edited_file(project):
    env = gym.make("WCST3DShapes-v0")
    for answer in (0, 1):
        (project / "edited.py").write_text(
            VARIANT_SOURCE.replace("from model import ANSWER", f"ANSWER = {answer}")
        )
        assert agents.make("edited.py:Variant", env).act(None) == answer


RECORDING_SOURCE = """
import dataclasses, enum, json
import numpy as np, torch
import agents
from mine import Coin

def record_arguments(name, task, device, **extra):
    with open("arguments.jsonl", "a") as file:
        print(json.dumps({"name": name, "device": device} | vars(task) | extra), file=file)

Mode = enum.Enum('Mode', 'only')

class Batched(agents.BatchAgent):
    @dataclasses.dataclass
    class Settings:
        mode: object = Mode.only

    def __init__(self, batch, settings):
        record_arguments("batched", batch.task, batch.device, seeds=batch.seeds, options=batch.options)
        self.total = torch.zeros(len(batch), device=batch.device)

    def act(self, images):
        assert images.device == self.total.device and images.dtype == torch.uint8
        return self.total % 2 > 0

    def observe(self, feedback):
        self.total += feedback.reward

    def diagnostics(self):
        return {"total": self.total}

    def state(self):
        return {"total": self.total}

class Single(Coin):
    def __init__(self, observation_space, action_space, seed, task, device, own_weights=False):
        assert own_weights == task.own_weights
        super().__init__(observation_space, action_space, seed)
        record_arguments("single", task, device)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.usefixtures("in_process")
def test_plugins_receive_task_without_hidden_options(project, device):
    (project / "recording.py").write_text(RECORDING_SOURCE)
    names = ["recording.py:Single", "recording.py:Batched", "recording.py:Single(pretraining='untrained')"]
    options = {"own_weights": True, "pretraining_rules": ["pink wall"], "device": device}
    results = run(agents=names, seeds=2, env=SMALL_ENV, **options).whole()
    recorded = pd.read_json("arguments.jsonl", lines=True)
    assert sorted(map(tuple, recorded["rules"])) == [(), (), *[("pink wall",)] * 3]
    assert recorded["own_weights"].all()
    assert set(recorded["device"]) == {device}
    assert recorded["seeds"].dropna().tolist() == [[derive_user_seed(0), derive_user_seed(1)]]
    assert recorded["options"].isna().all()
    assert set(results.summary["pretraining"]) == {"pretrained", "untrained"}
    log = results.log(agent="Batched", seed=1)
    assert log["total"].tolist() == log["reward"].cumsum().tolist()


@pytest.mark.usefixtures("in_process")
def test_suite_pretraining_rules_reach_plugin(project):
    (project / "recording.py").write_text(RECORDING_SOURCE)
    runs = plan_runs(build_config(agents=["recording.py:Batched"], suite=True, seeds=1), "cpu")
    (unseen,) = [planned for planned in runs if planned.scenario.name == "v2-unseen"]
    assert make_batch([unseen], unseen.scenario.make_env(1)).task.rules == wcst_env.DEFAULT_RULES


CACHING_SCRIPT = """
import functools
import agents
from evaluation.experiment import run

@functools.cache
def compute_fibonacci(n):
    return n if n < 2 else compute_fibonacci(n - 1) + compute_fibonacci(n - 2)

def train_weights():
    return {"value": compute_fibonacci(80)}

class Cached:
    def __init__(self, observation_space, action_space, seed):
        self.value = agents.train_once(train_weights)["value"]
    @functools.lru_cache(maxsize=1)
    def get_action(self):
        return int(self.value == 23416728348467685)
    def act(self, observation):
        return self.get_action()
    def observe(self, feedback): ...

results = run(agents=[Cached], seeds=1, env={"sequences": 1, "block_length": 1}).whole()
assert results.trials()["action"].eq(1).all()
"""


@pytest.mark.slow
def test_script_agent_can_call_cached_functions(project):
    (project / "script.py").write_text(CACHING_SCRIPT)
    subprocess.run([sys.executable, "script.py"], check=True)


def test_pickled_function_keeps_file_name_and_line():
    """cloudpickle 3.1.3 alone would replace the file name with <dynamic-code>."""
    namespace = {"__name__": "script"}
    exec(compile("def divide_by_zero():\n    return 1 / 0", "project/script.py", "exec"), namespace)
    with pytest.raises(ZeroDivisionError) as raised:
        plugins.make_portable(namespace["divide_by_zero"])()
    frame = traceback.extract_tb(raised.tb)[-1]
    assert (frame.filename, frame.lineno) == ("project/script.py", 2)


SELF_REPLACING_PACKAGE = """
import importlib, os, sys

if hasattr(sys, "is_loading_vision"):
    raise ImportError("recursion is detected")
sys.is_loading_vision = True
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "native"))
package = sys.modules.pop("vision")
ANSWER = importlib.import_module("vision").ANSWER
sys.modules["vision"] = package
del sys.path[0], sys.is_loading_vision
"""


def test_agent_can_import_package_that_replaces_itself_in_sys_modules(project):
    """OpenCV replaces itself, and `pip install --target libs` puts it outside site-packages."""
    files = {
        "libs/vision/__init__.py": SELF_REPLACING_PACKAGE,
        "libs/vision/native/vision.py": "ANSWER = 1",
        "libs/vision-1.dist-info/METADATA": "Name: vision\nVersion: 1",
        "libs/vision-1.dist-info/RECORD": "vision/__init__.py,,\nvision/native/vision.py,,",
        "viewer.py": "import sys; sys.path.insert(0, 'libs')"
        + VARIANT_SOURCE.replace("from model", "from vision"),
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    options = {"agents": ["viewer.py:Variant"], "seeds": 1, "env": SMALL_ENV}
    assert run(**options).whole().trials()["action"].eq(1).all()
    (planned,) = plan_runs(build_config(**options), "cpu")
    assert {file.name for file in planned.agent.source_manifest.checksums} == {"viewer.py", "mine.py"}
