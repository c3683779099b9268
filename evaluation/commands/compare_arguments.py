"""The command line of `wcst compare`, whose `--env` flags depend on the selected task."""

import argparse
import dataclasses
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import tyro

from evaluation.config import Config, build_config
from evaluation.config.layering import read_file_options
from evaluation.config.options import PresetName
from evaluation.config.sweeps import ENV_PREFIX
from evaluation.tasks import TASKS, TaskDefinition, get_task
from wcst_env.common.errors import InputError
from wcst_env.common.fields import match_fields

_OPTION_GROUPS = {
    "pretraining": ("pretraining", "pretraining_rules", "own_weights", "recipe"),
    "scoring": ("measures", "rank_by", "scored_sequences"),
    "execution": ("device", "jobs", "time_limit", "scheduler", "resume", "edition", "rerun"),
}
"""The fields of `Config` under each heading of the help. All other fields come first."""
_MAX_DEFAULT_LENGTH = 48


@dataclasses.dataclass(frozen=True, kw_only=True)
class _CommandLineConfig(Config):
    """The fields of `Config` as the command line takes them."""

    # These two are strings, so that `build_config` accepts any letter case and suggests the nearest name.
    task: Annotated[str, tyro.conf.arg(metavar=f"{{{','.join(TASKS)}}}")] = Config.task  # type: ignore[assignment]
    preset: Annotated[str, tyro.conf.arg(metavar=f"{{{','.join(get_args(PresetName))}}}")] = Config.preset  # type: ignore[assignment]
    config: Annotated[Path | None, tyro.conf.arg(metavar="PATH")] = None
    """A TOML file of options, such as a config.toml."""


def parse_arguments(arguments: list[str]) -> Config:
    """Parse the command-line `arguments`. Their flags override the `--config` file and the preset."""
    task = _select_task(arguments)
    names = _list_option_names(arguments)
    _check_env_names(task, names)
    description = f"{Config.__doc__}\n\nThe --env options depend on --task, and are shown for {task.name}."
    parsed: Any = tyro.cli(
        _build_parser_class(task), prog="wcst compare", description=description, args=arguments
    )

    values = dict(vars(parsed))
    for heading in _OPTION_GROUPS:
        values |= vars(getattr(parsed, heading + "_group"))
    for heading in task.option_groups:
        values |= {
            ENV_PREFIX + name: value for name, value in vars(getattr(parsed, heading + "_group")).items()
        }
    options: dict[str, Any] = {"env": {}}
    for name in names:
        if names.count(name) > 1 and isinstance(values[name], tuple):
            raise InputError(f"--{name.replace('_', '-')} is given twice. Put all of its values after one.")
        target = options["env"] if name.startswith(ENV_PREFIX) else options
        target[name.removeprefix(ENV_PREFIX)] = values[name]
    return build_config(**options)


def _select_task(arguments: list[str]) -> TaskDefinition[Any]:
    """Return the task that --task names, or else the task of the --config file, or else the default."""
    parser = argparse.ArgumentParser(prog="wcst compare", add_help=False, allow_abbrev=False)
    parser.add_argument("--task")
    parser.add_argument("--config")
    known, _ = parser.parse_known_args(arguments)
    return get_task(known.task or read_file_options(known.config).get("task", Config.task))


def _list_option_names(arguments: list[str]) -> list[str]:
    """Return the field name of each flag in `arguments`: `env.test_each` for `--env.no-test-each`."""
    names = []
    for argument in arguments:
        if argument.startswith("--"):
            flag, _, _ = argument.removeprefix("--").partition("=")
            prefix, dot, name = flag.replace("-", "_").rpartition(".")
            names.append(prefix + dot + name.removeprefix("no_"))
    return names


def _check_env_names(task: TaskDefinition[Any], names: Collection[str]) -> None:
    """Raise `InputError` if one of `names` is an environment option that `task` does not have."""
    env_options = {name.removeprefix(ENV_PREFIX): None for name in names if name.startswith(ENV_PREFIX)}
    match_fields(task.options_class, env_options, "environment option")


def _build_parser_class(task: TaskDefinition[Any]) -> type:
    """Return a dataclass for tyro, with a nested dataclass for each heading of the help."""
    preset = task.presets["default"]
    groups = {
        heading: _select_fields(Config, names, defaults={}) for heading, names in _OPTION_GROUPS.items()
    }
    for heading, names in task.option_groups.items():
        groups[heading] = _select_fields(task.options_class, names, preset.env, ENV_PREFIX)

    grouped_names = {name for names in _OPTION_GROUPS.values() for name in names} | {"env"}
    main_names = [
        field.name for field in dataclasses.fields(_CommandLineConfig) if field.name not in grouped_names
    ]
    defaults = {"task": task.name, "agents": preset.agents, "seeds": preset.seeds}
    main_class = _select_fields(_CommandLineConfig, main_names, defaults)
    group_fields: Any = [
        (f"{heading}_group", Annotated[group, tyro.conf.arg(name=heading, help="")], group())
        for heading, group in groups.items()
    ]
    return dataclasses.make_dataclass(
        "Arguments", group_fields, bases=(main_class,), frozen=True, kw_only=True
    )


def _select_fields(base: type, names: Collection[str], defaults: Mapping[str, Any], prefix: str = "") -> type:
    """Return a subclass of the dataclass `base` that has only the fields `names`, and validates nothing.

    The flag of a field is `prefix` followed by its name, and its help is its docstring in `base`.
    """
    annotations = get_type_hints(base, include_extras=True)
    fields: list[Any] = []
    for field in dataclasses.fields(base):
        if field.name in names:
            flag = tyro.conf.arg(
                name=prefix + field.name, prefix_name=False, help_behavior_hint=_format_default
            )
            default = defaults.get(field.name, field.default)
            fields.append((field.name, Annotated[annotations[field.name], flag], default))
        else:
            fields.append((field.name, ClassVar))
    namespace = {"__post_init__": lambda self: None, "__doc__": " "}
    return dataclasses.make_dataclass(
        base.__name__, fields, bases=(base,), namespace=namespace, frozen=True, kw_only=True
    )


def _format_default(default: str) -> str:
    """Return the help's note on the `default` of an option, which is empty for an empty or false value."""
    if default in ("", "''", "None", "False"):
        return ""
    return f"(default: {textwrap.shorten(default, _MAX_DEFAULT_LENGTH, placeholder=' ...')})"
