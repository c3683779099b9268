"""Migrations of stored configuration files from earlier formats to the current one."""

from collections.abc import Collection
from typing import Any

from agents.registry import WINN_AGENTS
from agents.resolution import split_agent
from agents.storage.migrations import migrate_detector_settings
from wcst_env.common import notation
from wcst_env.common.validation import convert_to_tuple

FORMAT_VERSION = 4


def migrate_config(values: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert `values` from format `version` to `FORMAT_VERSION`, so that they describe the same runs."""
    for migrate in (_migrate_format_1, _migrate_format_2, _migrate_format_3)[version - 1 :]:
        values = migrate(values)
    return values


def _migrate_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Remove `scenario`, `order` and `shuffled_sequences` from a suite's `values`. They had no effect."""
    if values.get("suite") is not True or not isinstance(values.get("env"), dict):
        return values
    env = {
        name: value for name, value in values["env"].items() if name not in ("order", "shuffled_sequences")
    }
    return {name: value for name, value in values.items() if name != "scenario"} | {"env": env}


def _migrate_format_2(values: dict[str, Any]) -> dict[str, Any]:
    """Add format 2's defaults to `values`: the recipe "thorough" and the detector settings."""
    values = {"recipe": "thorough"} | values
    sweep = convert_to_tuple(values.get("sweep", ()), "sweep")
    swept_names = [str(entry).partition("=")[0].strip() for entry in sweep]
    if "agents" in values:
        agents = convert_to_tuple(values["agents"], "agents")
        values["agents"] = [_pin_detector_defaults(agent, swept_names) for agent in agents]
    return values


def _migrate_format_3(values: dict[str, Any]) -> dict[str, Any]:
    """Add format 3's defaults to `values`: `suite_version` 1, and a recurrent-ppo that is pretrained."""
    if values.get("pretraining") == "untrained" and "agents" in values:
        agents = convert_to_tuple(values["agents"], "agents")
        values = values | {"agents": [_pin_recurrent_ppo_pretraining(agent) for agent in agents]}
    if values.get("suite") is True:
        return {"suite_version": 1} | values
    return values


def _pin_detector_defaults(agent: str, swept_names: Collection[str]) -> str:
    """Return `agent` with format 2's detector defaults as settings, and with its label unchanged."""
    name, settings = split_agent(agent)
    if name.casefold() not in WINN_AGENTS:
        return agent
    migrated = {
        setting: value
        for setting, value in migrate_detector_settings(name.casefold(), settings).items()
        if setting in settings or setting not in swept_names
    }
    if migrated == settings:
        return agent
    return notation.format_call(name, {"name": notation.format_call(name.casefold(), settings)} | migrated)


def _pin_recurrent_ppo_pretraining(agent: str) -> str:
    name, settings = split_agent(agent)
    if name.casefold() != "recurrent-ppo":
        return agent
    label = notation.format_call(name.casefold(), settings)
    return notation.format_call(name, {"name": label, "pretraining": "pretrained"} | settings)
