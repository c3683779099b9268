"""The summary, the report and the terminal table, for agents whose names need escaping."""

import csv
import re
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from evaluation import experiment
from evaluation.analysis.ranking import rank_scenario
from evaluation.config import build_config, format_toml
from evaluation.report.outputs import rebuild_outputs, write_outputs
from evaluation.report.tasks import TASK_REPORTING
from evaluation.report.terminal import print_table
from evaluation.results import Results, load
from tests.evaluation.in_process import use_in_process_workers
from tests.evaluation.scripted_runs import disable_figures
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("in_process")

AGENT_NAMES = ["<b>x</b>", "=1+1", "_Zoë $^$ [/red] 模型\x1b[2J"]
AGENT_SOURCE = """
import numpy as np
from agents.spec import derive_user_seed

class Lagging:
    "Answers the first `lag` images of a block incorrectly, and one more in the run with seed 1001."
    privileges = ("label", "switched", "rule")

    def __init__(self, observation_space, action_space, seed, lag):
        self.lag = lag + (seed == derive_user_seed(1001))
        self.trial = 0

    def act(self, observation):
        self.trial += 1
        self.logged = self.info["rule"], self.trial
        return self.info["label"] ^ (self.trial <= self.lag)

    def observe(self, feedback):
        self.info = feedback.privileged
        if self.info["switched"]:
            self.trial = 0

    def diagnostics(self):
        rule, trial = self.logged
        return {"context": np.eye(4)[rule], "detected": trial == 2, "context_updates": trial <= self.lag}

class Broken(Lagging):
    def act(self, observation):
        raise ValueError("<script>alert(1)</script>")
"""
RULES = ("cube", "red wall", "blue floor")
SHORT_OPTIONS = {"rules": RULES, "block_length": 2, "sequences": 1}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    source = directory / "lagging.py"
    source.write_text(AGENT_SOURCE)
    agents = [(f"{source}:Lagging", {"name": name, "lag": lag}) for lag, name in enumerate(AGENT_NAMES, 1)]
    agents += [(f"{source}:Broken", {"lag": 0}), "random"]
    env = {"rules": RULES, "block_length": 20, "sequences": 4, "shuffled_sequences": (3,)}
    return build_config(agents=agents, env=env, seeds=2, first_seed=1000, device="cpu", out=directory / "out")


@pytest.fixture(scope="module")
def results(config):
    with use_in_process_workers():
        return experiment.compare(config)


class ParsedPage(HTMLParser):
    """The start tags and the text nodes of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_every_figure_is_written_as_png_and_pdf(results, config):
    directory = config.out / "figures"
    names = set(TASK_REPORTING["wcst"].wording.captions) - {
        "scorecard",
        "response_time",
        "sweep",
        "own_measure",
    }
    expected = {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}
    assert {path.name for path in directory.iterdir()} == expected
    assert all(b"/Type3" not in path.read_bytes() for path in directory.glob("*.pdf"))


def test_summary_csv_escapes_formulas_and_marks_encoding(results, config):
    content = (config.out / "summary.csv").read_bytes()
    assert content.startswith(
        b"\xef\xbb\xbfagent,pretraining,scenario,seed,sequence,accuracy,errors_per_block,"
    )
    rows = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
    assert {row["agent"] for row in rows} == {AGENT_NAMES[0], "'=1+1", AGENT_NAMES[2], "random"}
    assert len(rows) == 4 * 2 * 4


def test_report_is_self_contained_and_escaped(results, config):
    page = ParsedPage(config.out / "report.html")
    assert set(AGENT_NAMES) <= set(page.texts)
    assert "x" not in page.texts
    assert "script" not in {tag for tag, _ in page.tags}
    links = [attributes[key] for _, attributes in page.tags for key in attributes.keys() & {"src", "href"}]
    assert all(link.startswith(("data:image/png", "#")) for link in links)
    assert sum(link.startswith("data:") for link in links) == 8
    assert any("ValueError: <script>" in text for text in page.texts)
    assert any(text.startswith("built in (rendered") for text in page.texts)


def test_failures_file_lists_each_failed_run(results, config):
    assert (config.out / "failures.txt").read_text().count("=== Broken") == 2


def test_stored_config_equals_executed_config(results, config):
    assert format_toml(build_config(config.out / "config.toml")) == format_toml(config)
    assert f"#   numpy: {np.__version__}" in (config.out / "config.toml").read_text(encoding="utf-8")


def test_difference_is_paired_by_seed(results):
    ranking = rank_scenario(Results(results.runs[::-1]), "default")
    assert [standing.agent for standing in ranking.standings] == [*AGENT_NAMES, "random"]
    assert ranking.reference.agent == "random"
    first, _, third, _ = ranking.standings
    assert first.scores["errors_per_block"].tolist() == [1, 2]
    # Both seeds differ by 2, so the width comes only from the tie correction: two errors in six blocks.
    half_width = stats.t.ppf(0.975, 1) * (2 / 6) / 2**0.5
    assert ranking.compute_difference(third, first, 1) == pytest.approx((2, 2 - half_width, 2 + half_width))
    assert ranking.remarks == ["Scores are means over sequences 1 to 2."]


def test_terminal_table_fits_80_columns_and_escapes_names(results, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_table(results)
    output = capsys.readouterr().out
    assert re.search(r"<b>x</b> \* +2 +1\.50 +10\.5 +4 +92\.5%.*\s+[\w ]+ \[0\.00, \d+\.\d\d\]", output)
    assert re.search(r"random +2", output)
    assert "[/red]" in output
    assert "\x1b" not in output
    assert "…" not in output


def test_shortcuts_are_simulated_once_for_report_and_terminal(tmp_path, monkeypatch, capsys):
    disable_figures(monkeypatch)
    simulate = Mock(wraps=TASK_REPORTING["wcst"].simulate_shortcuts)
    monkeypatch.setitem(TASK_REPORTING, "wcst", replace(TASK_REPORTING["wcst"], simulate_shortcuts=simulate))
    print_table(experiment.compare(agents=["random"], env=SHORT_OPTIONS, seeds=1, out=tmp_path))
    assert "(counts the" in capsys.readouterr().out
    assert simulate.call_count == 1


def test_report_on_many_scenarios_states_shared_facts_once(tmp_path, monkeypatch):
    disable_figures(monkeypatch)
    env, sweep = {"rules": RULES, "sequences": 1}, {"env.block_length": [2, 4, 6, 8]}
    results = experiment.compare(agents=["random", "oracle"], env=env, sweep=sweep, seeds=2, out=tmp_path)
    texts = ParsedPage(tmp_path / "report.html").texts
    text = " ".join(texts)
    assert "all 4 differences (1 pair of agents in 4 scenarios)" in text
    for shared_fact in (
        "Scores are those of sequence 1.",
        "Rows in parentheses",
        "cube, red wall, blue floor",
    ):
        assert text.count(shared_fact) == 1
    for (scenario, _), scores in results.scores.groupby(["scenario", "agent"]):
        assert scenario in text
        assert f"{scores['errors_per_block'].mean():.2f}" in texts


def test_report_on_pooled_seed_ranges_explains_first_seed(tmp_path, monkeypatch):
    disable_figures(monkeypatch)
    options = {"agents": ["random"], "env": SHORT_OPTIONS, "seeds": 2, "edition": "a", "out": tmp_path}
    experiment.compare(**options)
    assert "--first-seed" not in (tmp_path / "report.html").read_text()
    experiment.compare(**options, first_seed=7)
    report = (tmp_path / "report.html").read_text()
    assert "0 to 1, 7 to 8" in report
    assert "--first-seed" in report


@pytest.mark.parametrize(
    ("task", "env", "leading_columns"),
    [
        pytest.param(
            "wcst",
            {"rules": ("cube",), "block_length": 1, "sequences": 1},
            "agent,pretraining,",
            marks=pytest.mark.slow,
        ),
        ("trajectory", {"orientation": (10, 50), "nudging": 60, "fade": 0, "closed": 60}, "agent,seed,"),
    ],
)
def test_rebuild_without_config_reports_agent_settings(task, env, leading_columns, tmp_path):
    experiment.run(task=task, agents=["random(name='it\\'s')"], env=env, seeds=1, out=tmp_path / "runs")
    rebuild_outputs(tmp_path / "runs", tmp_path / "report")
    assert (tmp_path / "report/summary.csv").read_text(encoding="ascii").startswith(leading_columns)
    figure_names = {path.stem for path in (tmp_path / "report/figures").iterdir()}
    assert {"task"} < figure_names <= set(TASK_REPORTING[task].wording.captions)
    text = " ".join(filter(None, ParsedPage(tmp_path / "report/report.html").texts))
    assert "Agent settings it's agent random" in text
    assert ("orientation 10.0, 50.0" in text) == (task == "trajectory")


def test_rebuild_keeps_config_and_other_runs_archive_it(results, config, tmp_path, monkeypatch):
    disable_figures(monkeypatch)
    (tmp_path / "runs").symlink_to(config.out / "runs")
    write_outputs(results, tmp_path, config)
    assert len(rebuild_outputs([tmp_path]).failures) == 2
    assert {path.name for path in tmp_path.iterdir()} >= {"config.toml", "failures.txt"}
    assert not (tmp_path / "earlier").exists()
    summary = (tmp_path / "summary.csv").read_bytes()
    write_outputs(load(tmp_path).select(agent="random"), tmp_path)
    assert (tmp_path / "earlier" / "1" / "summary.csv").read_bytes() == summary
    assert not {path.name for path in tmp_path.iterdir()} & {"config.toml", "failures.txt"}


def test_failures_are_written_if_no_run_completed(results, tmp_path):
    write_outputs(Results([], results.failed), tmp_path)
    assert "Traceback" in (tmp_path / "failures.txt").read_text()


def test_unwritable_output_directory_raises_input_error(results, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write the outputs"):
        write_outputs(Results([], results.failed), tmp_path / "file")


def test_rebuild_of_directory_without_runs_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no stored runs"):
        rebuild_outputs([tmp_path])
