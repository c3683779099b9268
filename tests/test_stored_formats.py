"""Files that released versions wrote must keep opening. Add a directory for each format; never edit one.

`agents/continuations.json` records the step at which each agent was saved, and its next actions.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import agents
from agents.registry import BUILTINS
from agents.storage import migrations, tensor_files
from agents.winn.model import WiNN
from agents.winn.settings import PaperSettings
from evaluation import experiment
from evaluation.config import build_config
from evaluation.report.outputs import rebuild_outputs
from evaluation.results import load
from evaluation.running.planning import plan_runs
from tests.agents.rollouts import finish_episode
from tests.evaluation.in_process import use_in_process_workers
from tests.evaluation.measure_oracle import compute_expected_summary
from tests.store_agent import store_agent
from wcst_env import InputError

STORED = Path(__file__).parent / "stored"
SUITE_VERSION_1 = STORED / "format-3/suite"
CORRECTED_MEASURES = ["images_to_criterion", "late_accuracy", "set_failures"]
"""The measures that versions up to 0.6.0 computed incorrectly for some environment options."""


def parametrize_paths(pattern):
    """Return a decorator that runs a test with each stored `path` that matches the glob `pattern`."""
    paths = sorted(STORED.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=[str(path.relative_to(STORED)) for path in paths])


def get_detector_settings(settings):
    return PaperSettings(**settings).fitted.detection


def read_continuation(agent_path):
    """Return the entry of `continuations.json` for the saved agent at `agent_path`."""
    return json.loads(agent_path.with_name("continuations.json").read_text())[agent_path.stem]


@parametrize_paths("**/summary.csv")
def test_stored_runs_reproduce_stored_summary(path):
    results = load(path.parent)
    assert not results.truncated
    stored = pd.read_csv(path)
    key_columns = list(stored.columns[:5])
    stored = stored.sort_values(key_columns, ignore_index=True)
    actual = results.summary.sort_values(key_columns, ignore_index=True)
    unchanged = stored.columns.difference(CORRECTED_MEASURES, sort=False)
    pd.testing.assert_frame_equal(actual[unchanged], stored[unchanged], check_dtype=False)
    if results.task != "wcst":
        return
    for run in results.runs:
        summary = results.select(agent=run.agent, scenario=run.scenario, seed=run.about["seed"]).summary
        expected = pd.DataFrame(compute_expected_summary(run.log(), run.about))
        pd.testing.assert_frame_equal(summary[expected.columns], expected, check_dtype=False)


@parametrize_paths("**/config.toml")
def test_stored_config_matches_stored_runs(path):
    config = build_config(path)
    stored = load(path.parent).runs[0].about
    assert config.task == stored["task"]
    if path.parent == SUITE_VERSION_1:
        with pytest.raises(InputError, match=r"0\.6\.0"):
            plan_runs(config, "cpu")
        return
    run = next(run for run in plan_runs(config, "cpu") if run.scenario.name == stored["scenario"])
    planned = run.metadata.to_json()
    for key in ("agent", "prior", "suite"):
        assert planned[key] == stored[key]
    if config.task == "wcst" and "weights" in stored["settings"] and stored["kind"] != "winn-recall":
        assert get_detector_settings(planned["settings"]) == get_detector_settings(stored["settings"])
    planned_options = json.loads(json.dumps(vars(run.scenario.options)))
    for key in stored["options"].keys() - {"images", "orientation"}:
        assert planned_options[key] == stored["options"][key]


def test_format_2_config_with_explicit_defaults_migrates_detector(tmp_path):
    old_defaults = "readout_range=0.3, rho=0.0325, threshold=18.2, epsilon=0.032, pause=0"
    names = [f"winn(name='a', {old_defaults})", "winn-rnn-fw-detect(rho=0.1)", "random"]
    path = tmp_path / "config.toml"
    path.write_text(f"format = 2\nseeds = 1\nsweep = ['threshold=5']\nagents = {json.dumps(names)}")
    runs = plan_runs(build_config(path), "cpu")
    assert get_detector_settings(runs[1].metadata.settings) == (0.1, 5, 0.032, 0)


@pytest.mark.parametrize(("version", "prior"), [(3, "these rules"), (4, "images")])
def test_untrained_config_keeps_recurrent_ppo_pretrained_before_format_4(version, prior, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(f"format = {version}\nseeds = 1\npretraining = 'untrained'\nagents = ['recurrent-ppo']")
    (run,) = plan_runs(build_config(path), "cpu")
    assert (run.metadata.agent, run.metadata.prior) == ("recurrent-ppo", prior)


@parametrize_paths("*/agents/*.safetensors")
def test_saved_agent_reproduces_stored_continuation(path, monkeypatch):
    monkeypatch.chdir(path.parents[1])  # some settings are relative paths of weights files
    stored = read_continuation(path)
    env = gym.make(stored["env"], **stored["options"])
    agent = agents.load(path, env)
    observation, info = env.reset(seed=stored["seed"])
    for _ in range(stored["saved_after"]):  # up to this step, no observation depends on an action
        observation, *_, info = env.step(env.action_space.sample())
    actions, labels = [], []
    for _ in stored["next_actions"]:
        actions.append(agent.act(observation))
        labels.append(info.get("label"))
        observation, reward, done, _, info = env.step(actions[-1])
        agent.observe(agents.Feedback(reward, observation, done, info))
    _, metadata = tensor_files.read_file(path, "saved agent")
    if migrations.INCOMPLETE in metadata:  # the algorithm has changed, so only the error count is comparable
        assert np.not_equal(actions, labels).sum() <= np.not_equal(stored["next_actions"], labels).sum()
        return
    np.testing.assert_allclose(actions, stored["next_actions"], atol=1e-3)
    if "context" in stored:
        np.testing.assert_allclose(agent.diagnostics()["context"], stored["context"], atol=5e-3)


def test_every_builtin_agent_has_a_stored_file():
    stored_names = {path.stem for path in STORED.glob("*/agents/*.safetensors")}
    assert set(BUILTINS) <= stored_names, "For a new agent, run `python -m tests.store_agent NAME`."


def test_store_agent_writes_a_reproducible_continuation(tmp_path, monkeypatch):
    store_agent("random", tmp_path)
    test_saved_agent_reproduces_stored_continuation(tmp_path / "agents" / "random.safetensors", monkeypatch)


def test_format_1_winn_recall_keeps_weights_library_and_order():
    path = STORED / "format-1/agents/winn-recall.safetensors"
    stored = read_continuation(path)
    arrays = load_file(path)
    env = gym.make(stored["env"], **stored["options"])
    agent = agents.load(path, env)
    (state,) = agent.batch_agent.state()["run"]
    for name in ("contexts", "covariances", "noise", "last_used"):
        np.testing.assert_array_equal(state["library"][name], arrays[f"run0.library.{name}"])
    np.testing.assert_array_equal(state["hypotheses"]["history"], arrays["run0.order.history"])
    np.testing.assert_array_equal(
        WiNN.of(agent).attention.detach(), arrays["run0.learner.attention.weights"][0]
    )

    # It has learnt the three rules and their order, so each of the four remaining switches costs one error.
    image, _ = env.reset(seed=stored["seed"], options={"step": stored["saved_after"]})
    assert (finish_episode(agent, env, image).rewards == 0).sum() <= 5


@pytest.mark.slow
def test_suite_versions_are_not_pooled(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluation.report.outputs._render_figures", lambda *_: [])
    old_results = rebuild_outputs([SUITE_VERSION_1], tmp_path / "old")
    assert old_results.overall_measure.name == "balanced_accuracy"
    assert len(pd.read_csv(tmp_path / "old/scorecard.csv").filter(old_results.scored_sequences).columns) == 9

    with use_in_process_workers():
        experiment.run(suite=True, env={"sequences": 1}, agents=["random"], seeds=1, jobs=1, out=tmp_path)
    combined = rebuild_outputs([tmp_path, SUITE_VERSION_1])
    scorecard = pd.read_csv(tmp_path / "scorecard.csv")
    assert len(combined.scored_sequences) == 17
    assert [name[:3] for name in scorecard.filter(combined.scored_sequences)] == ["v2-"] * 8
    assert "9 other scenarios" in (tmp_path / "report.html").read_text()


@parametrize_paths("*/weights")
def test_stored_weights_initialise_accurate_agent(path):
    env = gym.make(
        "wcst_env:WCST3DShapes-v0", rules=["red wall", "green floor"], sequences=1, block_length=200
    )
    files = {name: path / f"{name}.safetensors" for name in ("backbone", "memory")}
    agent = agents.make("winn-rnn-fw", env, context_size=4, weights=path / "attention.safetensors", **files)
    image, _ = env.reset(seed=0)
    assert finish_episode(agent, env, image).rewards.mean() > 0.9


def test_saved_generator_resumes_its_stream():
    env = gym.make("wcst_env:WCST3DShapes-v0")
    image, _ = env.reset(seed=0)
    loaded = agents.load(STORED / "format-1/random.safetensors", env)
    reference = agents.make("random", env, seed=3)
    reference.act(image)  # the stored agent was saved after one trial
    assert [loaded.act(image) for _ in range(30)] == [reference.act(image) for _ in range(30)]
