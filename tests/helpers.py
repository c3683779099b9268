"""Access to an episode's trials without an environment."""

import numpy as np

from wcst_env.schedule import Episode
from wcst_env.trial_buffer import take_trials


def take_trial_rows(schedule, seed, step_count):
    """Return the first `step_count` trials of the episode of `seed`, as a structured array."""
    columns = take_trials(schedule, [Episode(schedule, seed)], step_count)
    rows = np.zeros(step_count, [(key, column.dtype, column.shape[2:]) for key, column in columns.items()])
    for key, column in columns.items():
        rows[key] = column[:, 0]
    return rows
