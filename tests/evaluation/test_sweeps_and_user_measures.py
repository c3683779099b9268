"""Sweeps, users' measures and the table of trials, on one comparison that has all three."""

import shutil

import numpy as np
import pandas as pd
import pytest

import wcst_env
from evaluation.analysis import ranking
from evaluation.experiment import compare, run
from evaluation.figures import style, sweeps, wcst
from evaluation.measures import measure
from evaluation.report.outputs import rebuild_outputs
from evaluation.results import load
from tests.evaluation.in_process import use_in_process_workers
from tests.evaluation.scripted_runs import disable_figures
from wcst_env import InputError

RULES = ["cube", "red wall", "blue floor"]
CONSTANT_MEMORY_SOURCE = """
class Constant:
    def __init__(self, context_size, seed, level=0, scale=1):
        self.initial_context = [level * scale] * context_size
    def predict(self, context):
        return self.initial_context
"""


@measure("First-trial accuracy", better="higher", bounds=(0, 1), digits=".0%")
def first_trial(trials):
    """Accuracy on the first image of a block."""
    return trials.query("trial == 1")["correct"].mean()


def mean_loss(trials):
    return trials["loss"].mean()


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sweep")


@pytest.fixture(scope="module")
def results(output_directory):
    with use_in_process_workers(), pytest.MonkeyPatch.context() as monkeypatch:
        disable_figures(monkeypatch)
        return compare(
            agents=["winn-reset", "random"],
            sweep={"context_rate": [0.0, 0.02], "env.block_length": [4, 8]},
            measures=[first_trial, mean_loss],
            rank_by="first_trial",
            pretraining_rules=wcst_env.DEFAULT_RULES,
            env={"rules": RULES, "sequences": 3},
            seeds=2,
            device="cpu",
            out=output_directory,
        ).whole()


def test_sweep_crosses_settings_for_agents_that_have_them(results, output_directory):
    summary = pd.read_csv(output_directory / "summary.csv")
    points = summary.fillna({"context_rate": -1}).groupby(["context_rate", "env.block_length"])
    assert points["seed"].nunique().to_dict() == {(rate, n): 2 for rate in (-1, 0, 0.02) for n in (4, 8)}
    assert (summary["images"] == 3 * summary["env.block_length"]).all()
    contexts = results.select(context_rate=0.0).trials()["context"].dropna()
    assert not np.stack(contexts).any()


def test_by_setting_plots_one_line_per_other_setting(results):
    axes = style.create_panels()[1][0, 0]
    sweeps.by_setting(axes, results, "context_rate", "errors_per_block")
    lines = {line.get_label(): line.get_ydata().tolist() for line in axes.lines}
    scored_rows = results.summary.query("sequence == 3")
    means = scored_rows.groupby(["env.block_length", "context_rate"])["errors_per_block"].mean()
    assert lines == {f"winn-reset(env.block_length={n}) *": pytest.approx(means[n].tolist()) for n in (4, 8)}


def test_user_measures_have_sweep_and_sequence_figures(results):
    sweep_figures = sweeps.draw_sweep_figures(results, ranking.build_rankings(results))
    labels = {name: figure.axes[0].get_ylabel() for name, figure in sweep_figures.items()}
    assert labels == {"sweep": "First-trial accuracy", "sweep--2": "Mean loss"}
    figures = dict(wcst.draw_figures(results.select(scenario="block_length=4")))
    assert figures["own_measure-1-first-trial"].axes[0].get_ylabel() == "First-trial accuracy"


def test_trials_join_to_summary(results):
    trials = results.trials()
    keys = ["agent", "scenario", "seed", "sequence"]
    joined = trials.groupby(keys)["correct"].mean().reset_index().merge(results.summary, on=keys)
    assert len(joined) == len(results.summary)
    np.testing.assert_allclose(joined["correct"], joined["accuracy"])
    assert set(trials["rule"]) == set(RULES)
    assert trials[["sequence", "block", "trial"]].min().tolist() == [1, 1, 1]
    assert (trials.groupby([*keys, "block"])["trial"].max().groupby("scenario").max() == [4, 8]).all()


def test_trials_suggests_name_for_unknown_column(results):
    with pytest.raises(InputError, match="Did you mean 'correct'"):
        results.trials(["corect"])


def test_user_measure_appears_in_summary_scores_and_report(results, output_directory):
    first_trials = results.trials().query("trial == 1 and sequence == 3")
    expected = first_trials.groupby(["scenario", "agent", "seed"])["correct"].mean()
    pd.testing.assert_series_equal(results.scores.iloc[:, 0].sort_index(), expected, check_names=False)
    assert results.summary["mean_loss"].isna().equals(results.summary["agent"] == "random")
    report = (output_directory / "report.html").read_text()
    for text in ("First-trial accuracy", "first image of a block", "higher is better"):
        assert text in report


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ({"measures": [lambda trials: trials["los"]]}, "KeyError: 'los'"),
        ({"measures": [lambda trials: {"cube": 1}[trials["rule"][0]]]}, "KeyError"),
        ({"measures": [lambda trials: trials["correct"]]}, "must return a number"),
        ({"measures": [mean_loss], "rank_by": "mean_loss"}, "has no direction"),
        ({"measures": ["evaluation.measures.wcst:accuracy"]}, "Rename your measure"),
        ({"scored_sequences": [2, 4]}, "has no sequence 4"),
    ],
)
def test_invalid_scoring_raises_input_error(results, output_directory, scoring, message):
    with pytest.raises(InputError, match=message):
        load(output_directory, **scoring).scores  # noqa: B018


def test_differences_agree_with_ranking_table(results):
    selected = results.select(scenario="block_length=4", agent=["random", "winn-reset(context_rate=0.02)"])
    table = ranking.table(selected)
    (difference,) = ranking.differences(selected).itertuples()
    assert table["rank"].tolist() == [1, 2]
    assert (difference.agent, difference.minus) == (table["agent"][1], table["agent"][0])
    assert difference.mean == pytest.approx(table["first_trial"].diff()[1])


def test_select_lists_available_values_if_no_run_matches(results):
    with pytest.raises(InputError, match=r"The runs have .*'random'"):
        results.select(agent="Random")


def test_rebuild_without_user_measure_archives_outputs(results, output_directory, tmp_path, monkeypatch):
    disable_figures(monkeypatch)
    shutil.copytree(output_directory, tmp_path / "out")
    rebuild_outputs([tmp_path / "out"])
    assert "first_trial" in pd.read_csv(tmp_path / "out/earlier/1/summary.csv")
    assert (tmp_path / "out/config.toml").exists()


def test_sweep_sets_settings_of_user_part(project, in_process):
    (project / "constant_memory.py").write_text(CONSTANT_MEMORY_SOURCE)
    agent = "winn-rnn-fw(memory='constant_memory.py:Constant(scale=2)', context_rate=0)"
    env = {"sequences": 1, "block_length": 1}
    results = run(agents=[agent], sweep=["memory.level=1,3"], seeds=1, env=env, device="cpu").whole()
    trials = results.trials().query("block == 2")
    assert {row["memory.level"]: row["context"][0] for _, row in trials.iterrows()} == {1: 2, 3: 6}
