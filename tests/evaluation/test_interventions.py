"""The option `intervention`."""

from functools import partial

import numpy as np
import pytest

from evaluation.commands.compare_arguments import parse_arguments
from evaluation.config import build_config, format_toml
from evaluation.experiment import compare, run
from evaluation.report.outputs import rebuild_outputs
from evaluation.results import load
from evaluation.running.planning import plan_runs
from wcst_env import InputError

ENV = {"order": ["red wall", "cube"], "sequences": 2, "block_length": 10}
SOURCE = """
import numpy as np

trial_count = 0

def force_answer(agent, info, answer=1):
    if info["sequence"] == 1:
        readout = np.zeros(1025)
        readout[-1] = 100 * answer - 50
        agent.set_weights({"readout": readout})

def count_trials(agent, info):
    global trial_count
    trial_count += 1
    agent.set_context(np.full(32, trial_count / 100))

def reveal_label(agent, info):
    agent.bias = info["label"]
    info["factors"][:] = 0

def return_weights(agent, info):
    return agent.get_weights()

def return_context(agent, info, kind):
    import torch
    return {"array": np.array, "tensor": torch.tensor, "list": list, "tuple": tuple}[kind]([0.0] * 32)
"""


@pytest.fixture(autouse=True)
def intervention_file(project):
    (project / "edits.py").write_text(SOURCE)


def test_intervened_runs_differ_from_intact_runs_and_are_not_pooled(in_process):
    options = {"agents": ["winn"], "seeds": 2, "env": ENV}
    intact = run(**options).whole().trials()
    results = run(**options, intervention="edits.py:force_answer(answer=0)").whole()
    trials = results.trials()
    assert trials.query("sequence == 1")["action"].equals(intact.query("sequence == 1")["action"])
    assert intact.query("sequence == 2")["action"].any()
    assert not trials.query("sequence == 2")["action"].any()
    assert "Intervention: edits.py:force_answer(answer=0)." in results.note
    assert all(stored.metadata.edition for stored in results.runs)

    summary = load("results").summary
    assert set(summary[["scenario", "agent", "intervention", "privileged"]].itertuples(False, None)) == {
        ("default", "winn", "none", False),
        (
            "default",
            "winn (intervention: edits.py:force_answer(answer=0))",
            "edits.py:force_answer(answer=0)",
            True,
        ),
    }


def test_user_agent_is_passed_unwrapped_with_a_copy_of_the_next_info(in_process):
    results = run(agents=["mine.py:Coin"], seeds=2, env=ENV, intervention="edits.py:reveal_label")
    trials = results.whole().trials()
    assert trials["correct"].all()
    assert trials["factors_0"].any()


def test_python_function_is_accepted_and_disables_checkpoints(in_process, monkeypatch):
    def set_constant_context(agent, info, value):
        agent.set_context(np.full(32, value))

    monkeypatch.delattr("evaluation.running.jobs.Checkpointer")
    intervention = partial(set_constant_context, value=0.25)
    results = run(agents=["winn"], seeds=1, env=ENV, intervention=intervention, record=["answer_context"])
    assert (np.stack(results.whole().log()["answer_context"]) == 0.25).all()
    assert results.runs[0].about["intervention"].endswith("set_constant_context(value=0.25)")


@pytest.mark.slow
def test_edit_of_the_intervention_changes_the_run_key(project):
    config = build_config(agents=["random"], seeds=1, intervention="edits.py:force_answer")
    original_key = plan_runs(config, "cpu")[0].key
    assert plan_runs(config, "cpu")[0].key == original_key
    (project / "edits.py").write_text(SOURCE.replace("100 * answer", "99 * answer"))
    assert plan_runs(config, "cpu")[0].key != original_key


def test_suite_with_intervention_is_another_suite(in_process):
    config = build_config(agents=["random"], seeds=1, suite=True, intervention="edits.py:force_answer")
    assert {(run.metadata.suite, run.metadata.privileges) for run in plan_runs(config, "cpu")} == {
        ("v2, intervention=edits.py:force_answer", ("intervention",))
    }


def test_command_line_options_survive_config_file(project):
    config = parse_arguments(["--intervention", "edits.py:force_answer(answer=0)", "--record", "a", "b"])
    (project / "config.toml").write_text(format_toml(config))
    repeated = build_config("config.toml")
    assert (repeated.intervention, repeated.record) == ("edits.py:force_answer(answer=0)", ("a", "b"))


@pytest.mark.parametrize(
    ("intervention", "message"),
    [
        ("edits.py", "must be FILE.py:FUNCTION"),
        ("edits.py:force_anser", "force_answer"),
        ("edits.py:force_answer(layer=1)", "does not take these settings"),
        (lambda agent: None, r"takes \(agent, info\)"),
    ],
)
def test_invalid_intervention_is_rejected_before_any_run(intervention, message, in_process, project):
    with pytest.raises(InputError, match=message):
        run(agents=["winn"], env=ENV, intervention=intervention)
    assert not (project / "results").exists()


def test_intervention_without_effect_fails_the_run(in_process):
    results = run(agents=["winn", "random"], seeds=1, env=ENV, intervention="edits.py:return_weights")
    tracebacks = {stored.agent: stored.metadata.traceback for stored in results.failed}
    assert "returned weights or a context" in tracebacks["winn"]
    assert "random has no weights" in tracebacks["random"]


@pytest.mark.parametrize("kind", ["array", "tensor", "list", "tuple"])
def test_returned_context_fails_the_run(kind, in_process):
    results = run(agents=["random"], seeds=1, env=ENV, intervention=f"edits.py:return_context(kind={kind!r})")
    (failed,) = results.failed
    assert "returned weights or a context" in failed.metadata.traceback


@pytest.mark.slow
def test_workers_isolate_state_by_run_and_reports_name_the_intervention(project):
    options = {"agents": ["winn"], "seeds": 2, "env": ENV, "jobs": 1}
    results = compare(**options, intervention="edits.py:count_trials", record=["answer_context"]).whole()
    for stored in results.runs:
        np.testing.assert_allclose(np.stack(stored.log()["answer_context"])[:, 0], np.arange(1, 41) / 100)
    assert "Intervention: edits.py:count_trials" in (project / "results/report.html").read_text()
    run(**options)
    rebuild_outputs("results")
    assert "winn (intervention: edits.py:count_trials)" in (project / "results/report.html").read_text()
