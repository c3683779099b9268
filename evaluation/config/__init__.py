"""The configuration of a comparison: a preset, overridden by a TOML file, overridden by options."""

from evaluation.config.layering import build_config
from evaluation.config.options import MAX_SEEDS, Config, Scoring, WorkerCount
from evaluation.config.toml_files import format_toml

__all__ = ["MAX_SEEDS", "Config", "Scoring", "WorkerCount", "build_config", "format_toml"]
