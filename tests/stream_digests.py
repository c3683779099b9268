"""Digests of an environment's seeded trials. `tests/stored/streams.json` has the released digests."""

import hashlib

import gymnasium as gym
import numpy as np

SEEDS = [0, 7]
CARD_KEYS = ("factors", "label", "rule", "block", "sequence", "switched", "node", "move")
TRAJECTORY_KEYS = ("target", "share", "orientation", "block", "size", "speed", "width", "roundness")


def quantise_values(values):
    """Return `values` as integers, in millionths. The offset 1/pi avoids rounding boundaries."""
    return np.floor(np.asarray(values, float) * 1e6 + 1 / np.pi).astype("<i8")


def choose_answers(info, step, action_count=2):
    """Return `info["label"]`, or an incorrect action at fixed values of `step`, to vary block lengths."""
    return (info["label"].astype(int) + (step * step % 23 < 3)) % action_count


def hash_stream(env_id, options, step_count, reset_options=None):
    """Return the SHA-256 of the first `step_count` steps of `SEEDS`, through any automatic resets."""
    is_card_task = "WCST" in env_id
    # The trials do not depend on the form of the observation, and one-hot vectors need no renderer.
    env = gym.make_vec(env_id, len(SEEDS), **options | ({"observation": "factors"} if is_card_task else {}))
    digest = hashlib.sha256(repr(getattr(env.unwrapped.options, "rules", ())).encode())
    observations, info = env.reset(seed=SEEDS, options=reset_options)
    rows = []
    for step in range(step_count):
        if is_card_task:
            actions = choose_answers(info, step, env.single_action_space.n)
        else:
            actions = np.full((len(SEEDS), 2), 0.125)
        keys = CARD_KEYS if is_card_task else TRAJECTORY_KEYS
        columns = [info[key].reshape(len(SEEDS), -1) for key in keys if key in info]
        observations, rewards, terminated, _, info = env.step(actions)
        rows.append(
            np.column_stack([*columns, rewards, terminated, *([] if is_card_task else [observations])])
        )
    digest.update(quantise_values(rows).tobytes())
    return digest.hexdigest()


def write_image_set(path):
    """Write an npz of 60 distinct images with two attributes, using no random generator."""
    index = np.arange(60)
    images = (index[:, None, None] * 4 + np.arange(8)[:, None] * np.arange(8)) % 256
    np.savez(
        path, images=images.astype(np.uint8), digit=index % 3, colour=np.array(["red", "blue"])[index % 2]
    )
    return str(path)
