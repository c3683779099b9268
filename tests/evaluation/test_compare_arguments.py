"""The flags and the help of `wcst compare`."""

import dataclasses
import re

import pytest

from evaluation.commands.compare_arguments import parse_arguments
from evaluation.config import Config
from evaluation.tasks import TASKS


def list_flags(dataclass, prefix=""):
    return {f"--{prefix}{field.name.replace('_', '-')}" for field in dataclasses.fields(dataclass)}


@pytest.mark.parametrize("task_name", TASKS)
def test_help_lists_all_flags_of_selected_task_only(task_name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments(["--task", task_name, "--help"])
    flags = set(re.findall(r"(?m)^\W (--[\w.-]+)", capsys.readouterr().out))
    expected = list_flags(Config) - {"--env"} | {"--config"}
    assert flags == expected | list_flags(TASKS[task_name].options_class, "env.")


def test_config_file_selects_task_of_env_flags(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('task = "Trajectory"\n[env]\ntest_each = true\nturns = [30]')
    config = parse_arguments(["--config", str(path), "--env.period=30", "--env.no-test-each"])
    assert (config.task, config.env.period, config.env.test_each) == ("trajectory", 30, False)


def test_flags_of_each_group_reach_config():
    arguments = "--first_seed 5 --recipe paper --rank-by accuracy --jobs 1 --jobs 2 --env.rule-seed None"
    config = parse_arguments([*arguments.split(), "--env.sampling", "independent"])
    assert (config.first_seed, config.recipe, config.rank_by, config.jobs) == (5, "paper", "accuracy", 2)
    assert (config.env.rule_seed, config.env.sampling) == (None, "independent")
