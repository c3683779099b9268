"""The help of every subcommand, and `wcst tune-detector`."""

import re

import pytest

from evaluation.cli import COMMANDS, main
from evaluation.commands.tuning import DetectorTuningOptions, tune_detector


@pytest.mark.parametrize("command", COMMANDS)
def test_help_prints_usage_and_exits_with_zero(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"wcst {command}" in capsys.readouterr().out


@pytest.mark.usefixtures("in_process")
def test_tune_detector_returns_settings_with_f1_above_threshold(tmp_path, capsys):
    options = DetectorTuningOptions(
        trials=15, seeds=1, sequences=1, block_length=(100,), jobs=1, out=tmp_path
    )
    assert set(tune_detector(options)) == {"rho", "threshold", "epsilon"}
    assert float(re.search(r"F1 (\S+)", capsys.readouterr().out)[1]) > 0.3
