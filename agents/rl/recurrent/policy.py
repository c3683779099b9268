"""The trained policy in NumPy, so that on a CPU acting needs neither torch nor stable-baselines3.

    x[t] = rescaled principal components of the frozen backbone's last layer
    e[t] = W2 ReLU(W1 x[t] + b1) + b2
    h[t] = LSTM(h[t-1], [e[t], a[t-1] r[t-1] e[t-1], a[t-1], r[t-1]])

The previous action a and reward r are -1 or 1, and 0 at first. Their product is the previous image's
label, so the LSTM can accumulate evidence without first having to learn to multiply.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from agents.arrays import get_namespace, move_to_device

Weights = Mapping[str, np.ndarray]
"""The projection's `mean` and `components`, and the actor's parameters under sb3-contrib's names."""
KIND = "recurrent-ppo"
_EMBED = "features_extractor.embed"
ACTOR_PREFIXES = (_EMBED, "lstm_actor", "action_net")
"""The prefixes of the names of the parameters that `step_policy` reads."""


class PolicyState(NamedTuple):
    """The recurrent state of the policy. Each array is (runs, size)."""

    hidden: np.ndarray
    cell: np.ndarray
    previous_embedding: np.ndarray
    previous_action: np.ndarray
    previous_reward: np.ndarray


def make_initial_state(weights: Weights, run_count: int, device: str = "cpu") -> PolicyState:
    """Return the zero state of `run_count` runs on `device`, with the sizes that `weights` imply."""
    hidden_size = weights["lstm_actor.weight_hh_l0"].shape[1]
    embedding_size = len(weights[f"{_EMBED}.2.bias"])
    sizes = (hidden_size, hidden_size, embedding_size, 1, 1)
    return PolicyState(*(move_to_device(np.zeros((run_count, size), np.float32), device) for size in sizes))


def project_features(weights: Weights, features: np.ndarray) -> np.ndarray:
    """Return x, the rescaled principal components (runs, components) of the backbone's `features`."""
    return _multiply_rows(weights["components"], features - weights["mean"])


def step_policy(weights: Weights, state: PolicyState, components: np.ndarray) -> np.ndarray:
    """Update `state` in place with the `components` x of each run's image, and return logits (runs, 2)."""

    def apply_linear(name: str, x: np.ndarray, suffix: str = "") -> np.ndarray:
        return _multiply_rows(weights[f"{name}.weight{suffix}"], x) + weights[f"{name}.bias{suffix}"]

    xp = get_namespace(components)
    embedding = apply_linear(f"{_EMBED}.2", apply_linear(f"{_EMBED}.0", components).clip(0))
    evidence = state.previous_action * state.previous_reward * state.previous_embedding
    inputs = xp.concatenate([embedding, evidence, state.previous_action, state.previous_reward], axis=1)
    gates = apply_linear("lstm_actor", inputs, "_ih_l0") + apply_linear("lstm_actor", state.hidden, "_hh_l0")
    gates = gates.reshape(len(gates), 4, -1).swapaxes(0, 1)
    input_gate, forget_gate, _, output_gate = 0.5 + 0.5 * xp.tanh(0.5 * gates)  # a sigmoid with no overflow
    state.cell[:] = forget_gate * state.cell + input_gate * xp.tanh(gates[2])
    state.hidden[:] = output_gate * xp.tanh(state.cell)
    state.previous_embedding[:] = embedding
    return apply_linear("action_net", state.hidden)


def _multiply_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Multiply `matrix` by each of `rows` separately, so that rounding does not depend on the batch size."""
    return (matrix @ rows[:, :, None])[:, :, 0]
