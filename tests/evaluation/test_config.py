"""Layering a configuration, its TOML form, and its validation."""

from pathlib import Path

import numpy as np
import pytest

from evaluation.cli import main
from evaluation.commands.compare_arguments import parse_arguments
from evaluation.config import build_config, format_toml
from wcst_env import InputError, Options

CONFIG_TEXT = """preset = "Quick"
agents = ["winn", "random"]
first-seed = 4

[env]
block_length = 30
rules = ["Red Wall", "cube"]
"""


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "config.toml"


def test_default_config_is_paper_comparison():
    config = parse_arguments([])
    assert config.agents == ("winn", "winn-reset", "winn-rnn-fw", "winn-rnn-fw-detect")
    assert (config.seeds, config.pretraining) == (3, "pretrained")
    env = config.env
    assert (env.order, env.sequences, env.shuffled_sequences, env.block_length) == ("fixed", 12, (11,), 800)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--env.order 0 1 2 4 5 7 --env.sequences 14", ()),
        ("--env.order fixed", ()),
        ("--env.sequences 12", ()),
        ("--sweep env.sequences=3,20", ()),
        ("--env.block-length 20", (11,)),
        ("--env.sequences=14 --env.shuffled_sequences 11", (11,)),
    ],
)
def test_preset_shuffled_sequence_is_dropped_for_custom_design(arguments, expected):
    assert parse_arguments(arguments.split()).env.shuffled_sequences == expected


def test_explicit_default_value_overrides_file_and_preset(config_path):
    config_path.write_text("seeds = 9\n[env]\nblock_length = 5")
    arguments = "--preset paper --no-own-weights --seeds 3 --env.block-length 800"
    config = parse_arguments(["--config", str(config_path), *arguments.split()])
    assert (config.own_weights, config.seeds, config.env.block_length) == (False, 3, 800)


def test_arguments_override_file_and_file_overrides_preset(config_path):
    config_path.write_text(CONFIG_TEXT)
    arguments = "--env.order shuffled --agents oracle --env.sequences 2"
    config = parse_arguments(["--config", str(config_path), *arguments.split()])
    assert (config.agents, config.seeds, config.first_seed) == (("oracle",), 2, 4)
    assert (config.env.order, config.env.sequences, config.env.shuffled_sequences) == ("shuffled", 2, ())
    assert (config.env.block_length, config.env.rules) == (30, ("red wall", "cube"))


def test_format_1_suite_config_opens_as_suite_version_1(config_path):
    config_path.write_text('format = 1\nsuite = true\n[env]\norder = "fixed"\nshuffled_sequences = [11]')
    config = build_config(config_path)
    assert config == build_config(suite=True, suite_version=1)
    assert (config.env.order, config.env.block_length, config.env.shuffled_sequences) == ("fixed", 800, ())


@pytest.mark.parametrize(
    "arguments",
    [
        ["--preset", "paper", "--env.rule-seed", "3", "--pretraining", "untrained"],
        ["--env.order", "cube", "red wall", "cube", "sphere", "--agents", "winn(slow_rate=0, name='=1')"],
        ["--env.shuffled-sequences", "--suite"],
        ["--task", "trajectory", "--preset", "quick", "--env.test-each", "--env.turns", "-50"],
        ["--sweep", "slow_rate=0,0.001", "env.order='fixed','shuffled'", "--scored-sequences", "1", "4"],
    ],
)
def test_toml_round_trip_preserves_config(arguments, config_path):
    config = parse_arguments(arguments)
    config_path.write_text(format_toml(config))
    assert build_config(config_path) == config


def test_toml_round_trip_preserves_transitions(config_path):
    config = parse_arguments(["--env.rules", "cube", "sphere", "--env.transitions", "0", "1", ".5", ".5"])
    assert (config.env.order, config.env.transitions) == ("markov", ((0, 1), (0.5, 0.5)))
    config_path.write_text(format_toml(config))
    assert build_config(config_path) == config


def test_toml_round_trip_preserves_swept_matrices(config_path):
    sweep = {"env.transitions": [[[0, 1], [1, 0]], [[1, 0], [0, 1]]]}
    config_path.write_text(format_toml(build_config(env={"rules": ["cube", "sphere"]}, sweep=sweep)))
    assert build_config(config_path).parse_sweep().values == sweep


def test_toml_from_python_objects_reads_back_and_accepts_overrides(config_path):
    agents = [("winn-rnn-fw-detect(pause=1)", {"rho": np.float64(0.1), "memory": Path("m")})]
    config_path.write_text(format_toml(build_config(agents=agents, env={"rule_seed": 1})))
    config = build_config(config_path, env={"rule_seed": 2, "order": ["0", "1"]})
    assert config.agents == ("winn-rnn-fw-detect(pause=1, rho=0.1, memory='m')",)
    assert config.env.order == Options(rule_seed=2).rules[:2]


def test_toml_accepts_bom_and_crlf(config_path):
    config_path.write_text(CONFIG_TEXT)
    expected = build_config(config_path)
    config_path.write_text(CONFIG_TEXT, encoding="utf-8-sig", newline="\r\n")
    assert build_config(config_path) == expected


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("seeds = 1", "utf-16", "not UTF-8"),
        ("# caf\xe9", "cp1252", "not UTF-8"),
        ('out = "C:\\Users\\me"', "utf-8", "Windows path"),
        ('out = "C:\\temp\\runs"', "utf-8", "Windows paths"),
        ("preset = \u201cquick\u201d", "utf-8", "straight quotes"),
        ("first-seed = 1\nfirst_seed = 2", "utf-8", "twice"),
        ("seed = 3", "utf-8", "Did you mean 'seeds'"),
        ("[env]\nblock_lenght = 3", "utf-8", "Did you mean 'block_length'"),
        ('seeds = "3"', "utf-8", "seeds must be .* from 1 to 10,000"),
        ("format = 99", "utf-8", "newer release"),
    ],
)
def test_invalid_toml_is_rejected(text, encoding, message, config_path):
    config_path.write_text(text, encoding=encoding)
    with pytest.raises(InputError, match=message):
        build_config(config_path)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--agents", "winn", "wim"], "Unknown agent 'wim'"),
        (["--agents", "winn", "WINN"], "Two agents are called 'winn'"),
        (["--agents", "missing.py:Agent"], "no file at"),
        (["--agents", "no_such_module:Agent"], "no module"),
        (["--agents", "winn(weights='missing')"], "Cannot read missing"),
        (["--env.rules", "red wal"], "Did you mean 'red wall'"),
        (["--env.images", "missing.h5"], "no images at"),
        (["--seeds", "1000000"], "from 1 to 10,000"),
        (["--task", "trajectory", "--seeds", "10000"], "960,000 runs"),
        (["--env.sequences", "3", "--env.shuffled-sequences", "11"], "from 1 to 3, not 11"),
        (["--suite", "--suite-version", "1"], "Use release 0.6.0"),
        (["--suite-version", "1"], "only with suite"),
        (["--suite", "--scored-sequences", "3", "10"], "scores all of its sequences"),
        (["--suite", "--env.block-end", "criterion"], "cannot end by criterion"),
        (["--suite", "--agents", "hmm(pretraining='pretrained')"], "may know only images"),
        (["--suite", "--agents", "hmm(pretraining_rules=['capsule'])"], "may know only other rules"),
        (["--suite", "--scenario", "mine"], "names its scenarios"),
        (["--suite", "--sweep", "env.block_length=5,6"], "cannot be swept"),
        (["--agents", "winn", "--agents", "random"], "given twice"),
        (["--env.period", "30"], "Unknown environment option 'period'"),
        (["--scored-sequences", "3", "13"], "There are 12 sequences"),
        (["--sweep", "slow_rat=0,1"], "No agent has a setting 'slow_rat'"),
        (["--sweep", "slow_rate=0,0"], "each value once"),
        (["--sweep", "slow_rate=0,-1"], "from 0 to 10"),
        (["--env.block-length", "9", "--sweep", "env.block_length=2,4"], "both set and swept"),
        (["--pretraining", "untrained", "--own-weights"], "no effect on untrained"),
        (["--resume", "--rerun"], "cannot be combined"),
        (["--measures", "missing.py:f"], "no file at"),
        (["--agents", "winn(recipe='papr')"], "Did you mean 'paper'"),
        (["--task", "trajectory", "--recipe", "paper"], "for card sorting"),
        (["--preset", "quik"], "Did you mean 'quick'"),
        (["--rank-by", "acuracy"], "Did you mean 'accuracy'"),
    ],
)
def test_invalid_arguments_print_one_error_and_create_no_output(arguments, message, tmp_path, capsys):
    assert main(["compare", "--out", str(tmp_path / "out"), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
