"""Logs of scripted agents, created and stored without the runner."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa

from evaluation.config import build_config
from evaluation.results.loading import load_files
from evaluation.running.planning import plan_runs
from evaluation.storage import logs
from evaluation.tasks import get_task

RULES = ["cube", "red wall", "blue floor or sphere"]
TRANSITIONS = [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]
ORDERS = {
    "shuffled": {"order": "shuffled"},
    "markov": {"transitions": TRANSITIONS},
    "repeats": {"order": [0, 1, 1, 0]},
    "torus": {"order": "torus", "grid": (2, 3)},
    "drawn": {"order": "ring", "ring": 5, "rules_per_episode": 2},
}
BLOCK_ENDS = {
    "length": {"block_length": 25},
    "short": {"block_length": 4},
    "jitter": {"block_length": 14, "block_length_jitter": 10},
    "chance": {"block_length": 15, "block_end": "chance", "false_feedback": 0.2},
    "independent": {"block_length": 15, "block_end": "chance", "sampling": "independent"},
    "criterion": {"block_length": 30, "block_end": "criterion"},
    "low criterion": {"block_length": 30, "block_end": "criterion", "criterion": 4},
}


def create_metadata(seed=0, **options):
    """Return the `RunMetadata` of the first run of `random` in a comparison with `options`."""
    return plan_runs(build_config(agents=["random"], seeds=1, first_seed=seed, **options), "cpu")[0].metadata


def simulate_card_sorting(seed, options):
    """Return the log and metadata of an agent with a random lapse rate and random detections."""
    options = {"rules": RULES, "order": "shuffled", "observation": "factors"} | options
    if "transitions" in options:
        del options["order"]
    task = get_task("choice" if "card_count" in options else "wcst")
    env = gym.make(task.env_id, **options)
    rng = np.random.default_rng([seed, 99])
    lapse_rate = rng.uniform(0.02, 0.35)
    _, info = env.reset(seed=seed)
    rows, done = [], False
    while not done:
        row = {f"factors_{index}": value for index, value in enumerate(info.pop("factors").flat)} | info
        error_offset = 1 + len(rows) % (env.action_space.n - 1)
        row["action"] = (info["label"] + error_offset * (rng.random() < lapse_rate)) % env.action_space.n
        _, row["reward"], done, _, info = env.step(row["action"])
        rows.append(row | {"detected": float(rng.random() < 0.08), "context_updates": rng.integers(3)})
    return pd.DataFrame(rows), create_metadata(seed, task=task.name, env=options)


def simulate_trajectory(seed, options, noise=0.03):
    """Return the log and metadata of an agent that predicts the last target plus noise."""
    env = gym.make("trajectory_env:TriangleTrajectory-v0", **options)
    rng = np.random.default_rng([seed, 99])
    _, info = env.reset(seed=seed, options={"orientation": 20})
    rows, done = [], False
    while not done:
        row = dict(info)
        action = info["target"] + rng.normal(0, noise, 2)
        _, row["reward"], done, _, info = env.step(action)
        for name, values in (("target", row.pop("target")), ("action", action), ("next", info["target"])):
            row |= {f"{name}_0": values[0], f"{name}_1": values[1]}
        rows.append(row | {"next_share": info["share"]})
    return pd.DataFrame(rows), create_metadata(seed, task="trajectory", env=options | {"orientation": 20})


def store_log(path, log, metadata):
    """Write the DataFrame `log` with `metadata` to `path`, and return `path`."""
    path.write_bytes(logs.encode_log(pa.Table.from_pandas(log, preserve_index=False), metadata))
    return path


def store_and_load(directory, *runs):
    """Store each (log, metadata) pair of `runs` in `directory`, and return them as `Results`."""
    return load_files([store_log(directory / f"{index}.parquet", *run) for index, run in enumerate(runs)])


def disable_figures(monkeypatch):
    """Make reports contain no figures, which take most of their time."""
    monkeypatch.setattr("evaluation.report.outputs._render_figures", lambda *_: [])
