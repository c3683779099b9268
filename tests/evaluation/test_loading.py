"""Loading damaged logs, and the names of loaded agents."""

import re

import numpy as np
import pandas as pd
import pytest

from evaluation import experiment
from evaluation.config import build_config
from evaluation.results.loading import load_files
from evaluation.running.planning import plan_runs
from evaluation.storage import logs
from tests.evaluation.scripted_runs import simulate_card_sorting, store_and_load, store_log
from wcst_env import InputError

pytestmark = pytest.mark.usefixtures("in_process")

SHORT_OPTIONS = {"sequences": 1, "block_length": 4}


def damage_content(content, rng):
    """Return `content` with one bit flipped, up to 64 bytes overwritten or removed, or its end removed."""
    start, length = rng.integers(len(content)), rng.integers(1, 65)
    replacement, stop = [
        (bytes([content[start] ^ 1 << rng.integers(8)]), start + 1),
        (rng.bytes(length), start + length),
        (b"", start + length),
        (b"", len(content)),
    ][rng.integers(4)]
    return content[:start] + replacement + content[stop:]


@pytest.mark.parametrize("damage_count", [150, pytest.param(1000, marks=pytest.mark.slow)])
def test_damaged_log_is_never_reused_or_misread(tmp_path, damage_count):
    log, metadata = simulate_card_sorting(0, SHORT_OPTIONS)
    path = store_log(tmp_path / "run.parquet", log, metadata)
    content, expected_metadata = path.read_bytes(), logs.read_run_metadata(path)
    assert logs.is_valid_log(path)
    rng = np.random.default_rng(0)
    for _ in range(damage_count):
        damaged = damage_content(content, rng)
        path.write_bytes(damaged)
        assert logs.is_valid_log(path) == (damaged == content)
        try:
            (run,) = load_files([path]).runs
            loaded_log = run.log()
        except InputError:
            continue
        assert run.metadata == expected_metadata  # the damage lies within the checksum's own entry
        pd.testing.assert_frame_equal(loaded_log, log)


def test_log_with_damaged_footer_is_recomputed(tmp_path):
    options = {"agents": ["random"], "env": SHORT_OPTIONS, "seeds": 1, "out": tmp_path}
    (run,) = experiment.run(**options).runs
    expected = run.log()
    run.path.write_bytes(run.path.read_bytes().replace(b"factors_3", b"factors_9"))
    pd.testing.assert_frame_equal(experiment.run(**options).log(), expected)


def test_about_has_stored_keys_of_metadata(tmp_path):
    (run,) = store_and_load(tmp_path, simulate_card_sorting(5, SHORT_OPTIONS)).runs
    assert (run.metadata.agent_kind, run.metadata.seed) == ("random", 5)
    assert (run.about["kind"], run.about["seed"]) == ("random", 5)


def load_scenarios_by_agent(directory, *comparisons):
    """Return the scenarios of each agent name, after loading a minimal log of each run of `comparisons`."""
    runs = [run for options in comparisons for run in plan_runs(build_config(seeds=1, **options), "cpu")]
    log = pd.DataFrame({"action": [0]})
    scenarios = {}
    for run in store_and_load(directory, *((log, run.metadata) for run in runs)).runs:
        scenarios.setdefault(run.agent, set()).add(run.scenario)
    return scenarios


@pytest.mark.parametrize(
    ("changes", "name_count"),
    [
        ({}, 1),
        ({"agents": ["winn(name='a', slow_rate=0)"]}, 2),
        ({"pretraining_rules": ["cube"]}, 2),
        ({"own_weights": True}, 2),
    ],
)
@pytest.mark.parametrize("first", [{"scenario": "first"}, {"suite": True}])
def test_agents_with_different_settings_get_suffixes_across_scenarios(tmp_path, first, changes, name_count):
    agents = {"agents": ["winn(name='a')"]}
    scenarios = load_scenarios_by_agent(tmp_path, agents | first, agents | {"scenario": "second"} | changes)
    assert len(scenarios) == name_count
    assert all(re.fullmatch("a" if name_count == 1 else "a #[0-9a-f]{6}", name) for name in scenarios)
    assert name_count == 1 or {"second"} in scenarios.values()


@pytest.mark.parametrize(
    "options", [{}, {"own_weights": True}, {"pretraining": "untrained"}, {"recipe": "paper"}]
)
def test_agent_keeps_one_name_throughout_suite(tmp_path, options):
    agents = ["winn", "hmm", "winn-recall", "random"]
    scenarios = load_scenarios_by_agent(tmp_path, {"agents": agents, "suite": True} | options)
    assert {agent: len(names) for agent, names in scenarios.items()} == dict.fromkeys(agents, 8)


def test_suite_agents_with_same_name_both_keep_all_scenarios(tmp_path):
    comparisons = [{"agents": [f"winn(name='a', slow_rate={rate})"], "suite": True} for rate in (0, 0.1)]
    assert [len(names) for names in load_scenarios_by_agent(tmp_path, *comparisons).values()] == [8, 8]
