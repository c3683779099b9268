"""The two recipes: their selection, their labels in the outputs, and the detector's default settings."""

import dataclasses

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import agents
from agents.memory.pretrain import MemoryPretraining
from agents.storage import tensor_files
from agents.winn.model import WiNN
from agents.winn.pretraining import attention, by_routine
from agents.winn.recipes import RECIPES
from evaluation import experiment
from evaluation.analysis import ranking
from evaluation.config import build_config
from evaluation.figures import style
from evaluation.report.outputs import write_outputs
from evaluation.results import load
from evaluation.running.planning import plan_runs
from wcst_env import InputError, Options

DETECT = "winn-rnn-fw-detect"

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "minimum"), [({"preset": "quick"}, 0.8), ({"seeds": 2, "env": {"block_length": 100}}, 0.7)]
)
def test_default_detector_has_high_precision_and_recall_on_short_blocks(options, minimum, tmp_path):
    totals = experiment.run(agents=[DETECT], out=tmp_path, jobs=1, device="cpu", **options).summary.sum(
        numeric_only=True
    )
    assert totals["switches_detected"] / totals["detections"] >= minimum
    assert totals["switches_detected"] / totals["switches"] >= minimum


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "thorough"),
        ({"preset": "quick"}, "thorough"),
        ({"preset": "paper"}, "paper"),
        ({"preset": "paper", "recipe": "thorough"}, "thorough"),
    ],
)
def test_only_paper_preset_selects_paper_recipe(options, expected):
    runs = plan_runs(build_config(agents=["winn", "winn-recall"], seeds=1, **options), "cpu")
    assert [run.metadata.settings["recipe"] for run in runs] == [expected] * 2


def test_format_2_config_selects_thorough_recipe(tmp_path):
    (tmp_path / "c.toml").write_text('format = 2\npreset = "paper"')
    assert build_config(tmp_path / "c.toml").recipe == "thorough"


def test_user_setting_named_recipe_is_not_overridden():
    class RecipeAgent(agents.BatchAgent):
        @dataclasses.dataclass
        class Settings:
            recipe: str = "custom"

        act = observe = print

    assert "recipe" not in agents.resolution.resolve_agent(RecipeAgent, "wcst", recipe="paper").settings


@pytest.mark.parametrize(("pretraining", "name"), [("pretrained", "plain"), ("untrained", "plain-untrained")])
def test_shipped_plain_memories_match_paper_recipe(pretraining, name):
    path = tensor_files.SHIPPED_DIRECTORY / f"rnn-fw-{name}.safetensors"
    weights, metadata = tensor_files.read_file(path, "sequence memory")
    assert MemoryPretraining(path, **metadata) == MemoryPretraining(
        path, **getattr(RECIPES["paper"], pretraining).memory
    )
    weights_setting = (
        {"weights": tensor_files.SHIPPED_DIRECTORY / "attention.safetensors"}
        if pretraining == "pretrained"
        else {}
    )
    agent = agents.make(
        "winn-rnn-fw",
        gym.make("wcst_env:WCST3DShapes-v0"),
        recipe="paper",
        pretraining=pretraining,
        **weights_setting,
    )
    assert agent.batch_agent.state()["memory"][0]["weights"] == tensor_files.compute_checksum(weights)


def test_recipe_and_settings_determine_pretraining_options(tmp_path, monkeypatch):
    calls, original_pretrain = [], attention.pretrain_attention
    monkeypatch.setenv("WCST_CACHE", str(tmp_path))
    monkeypatch.setattr(
        attention,
        "pretrain_attention",
        lambda options: (
            calls.append((options.steps, options.context_noise))
            or original_pretrain(dataclasses.replace(options, steps=10))
        ),
    )
    for settings in (
        {},
        {"pretraining_noise": 0},
        {"recipe": "paper"},
        {"recipe": "paper", "pretraining_steps": 20},
    ):
        WiNN.pretrained(**settings)
    assert calls == [(2500, 0), (350, 0.05), (20, 0.05)]  # the first is shipped


@pytest.mark.slow
def test_pretraining_by_routine_reduces_errors(tmp_path, monkeypatch):
    def count_errors(**settings):
        agent, (image, _), error_count = agents.make("winn", env, **settings), env.reset(seed=0), 0
        for _ in range(400):
            image, reward, done, _, _ = env.step(agent.act(image))
            agent.observe(agents.Feedback(reward, image, done))
            error_count += 1 - reward
        return error_count

    monkeypatch.setattr(by_routine, "Options", lambda **options: Options(block_length=200, **options))
    env = gym.make("wcst_env:WCST3DShapes-v0", rules=["red wall", "green floor"], block_length=100)
    assert count_errors(pretraining_sequences=4) < 0.5 * count_errors(pretraining="untrained")
    with pytest.raises(InputError, match="pretraining_sequences replaces it"):
        agents.make("winn", env, pretraining_sequences=4, pretraining_noise=0.1)


@pytest.mark.slow
def test_tables_and_figures_name_the_recipe(tmp_path, monkeypatch):
    options = {
        "seeds": 1,
        "env": {"sequences": 1, "block_length": 4},
        "out": tmp_path,
        "jobs": 1,
        "pretraining": "untrained",
    }
    paper = experiment.run(agents=["winn", "random"], recipe="paper", **options)
    assert paper.recipe_note == "WiNN recipe: paper, which is weaker than the default."
    assert paper.select(agent="random").recipe_note == ""
    experiment.run(agents=["winn"], **options)

    combined, notes, encode = load(tmp_path), [], style.encode_figure
    monkeypatch.setattr(
        style, "encode_figure", lambda figure: notes.append(figure.get_supxlabel()) or encode(figure)
    )
    report = write_outputs(combined, tmp_path).read_text()
    expected = {"winn": "thorough", "winn (recipe: paper)": "paper", "random": "none"}
    for table in (pd.read_csv(tmp_path / "summary.csv"), ranking.table(combined), combined.trials()):
        assert dict(zip(table["agent"], table["recipe"], strict=True)) == expected
    assert combined.recipe_note == "WiNN recipe: thorough for winn; paper for winn (recipe: paper)."
    assert combined.recipe_note in report
    assert set(notes[1:]) == {combined.recipe_note}  # the first shows the task


def test_summary_marks_pretraining_that_differs_from_recipe(tmp_path):
    file = tensor_files.SHIPPED_DIRECTORY / "attention.safetensors"
    agent = ("winn", {"weights": file, "name": "mine"})
    results = experiment.run(
        agents=[agent], recipe="paper", seeds=1, env={"block_length": 1}, out=tmp_path, jobs=1
    )
    assert np.all(results.summary["recipe"] == "paper with other pretraining")
