"""Time and memory of a comparison when one of its dimensions grows tenfold."""

import tempfile
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from evaluation.benchmarks.timing import ProcessUsage, Timing, measure_comparison
from wcst_env.rules import SIMPLE_RULES

_COLOUR_RULES = [name for name in SIMPLE_RULES if " " in name]
_DISJUNCTIONS = [" or ".join(pair) for pair in combinations(_COLOUR_RULES, 2)]
_UNTRAINED_ARGUMENTS = ("--pretraining", "untrained", "--agents", "winn-reset(max_context_steps=1)")


def measure_scaling(quick: bool) -> list[Timing]:
    """Measure the time and peak memory of a comparison at 1x and 10x the size of each dimension.

    The dimensions are trials, seeds, rules, nodes and images. Rules and nodes also add trials.
    """
    image_counts = (20, 200) if quick else (2_000, 20_000)
    timings = []
    with tempfile.TemporaryDirectory() as directory:
        image_paths = [_write_noise_images(Path(directory), count) for count in image_counts]
        argument_pairs: dict[str, list[Sequence[object]]] = {
            "trials": [("--env.sequences", count) for count in (3, 30)],
            "seeds": [("--seeds", count) for count in (2, 20)],
            "rules": [(*_UNTRAINED_ARGUMENTS, "--env.rules", *_DISJUNCTIONS[:count]) for count in (12, 120)],
            "nodes": [("--env.order", "grid", "--env.grid", *shape) for shape in ((3, 4), (10, 12))],
            "images": [(*_UNTRAINED_ARGUMENTS, "--env.images", path) for path in image_paths],
        }
        for dimension, (small_arguments, large_arguments) in argument_pairs.items():
            small = _measure_comparison_with_defaults(small_arguments, quick)
            large = _measure_comparison_with_defaults(large_arguments, quick)
            label = f"`winn-reset` with ten times the {dimension}"
            baseline_name = f"The small run, in {small.peak_bytes / 1e9:.2f} GB"
            timings.append(Timing(label, large.seconds, small.seconds, baseline_name, large.peak_bytes))
    return timings


def _measure_comparison_with_defaults(arguments: Sequence[object], quick: bool) -> ProcessUsage:
    """Measure `compare.py` with `arguments`, and with this benchmark's default for each flag they omit."""
    defaults = {
        "--agents": "winn-reset",
        "--seeds": 2,
        "--env.sequences": 3,
        "--device": "cpu",
        "--env.block-length": 2 if quick else 800,
    }
    all_arguments = list(arguments)
    for flag, value in defaults.items():
        if flag not in arguments:
            all_arguments += [flag, value]
    usage, _ = measure_comparison(*all_arguments)
    return usage


def _write_noise_images(directory: Path, image_count: int) -> Path:
    """Write an npz of `image_count` random 16 x 16 images in four classes, and return its path."""
    path = directory / f"{image_count}.npz"
    images = np.random.default_rng(0).integers(256, size=(image_count, 16, 16), dtype=np.uint8)
    np.savez(path, images=images, kind=np.arange(image_count) % 4)
    return path
