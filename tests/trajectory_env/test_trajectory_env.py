"""The trajectory environment, its curves and its families."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from trajectory_env import Options, curves
from wcst_env.common.errors import InputError

ENV_ID = "TriangleTrajectory-v0"
SHORT_PHASES = {"washout": 2, "nudging": 3, "fade": 3, "closed": 4}


def run_episode(env, seed=0, action=(0.25, -0.125), **reset):
    """Return the observations, rewards and `info` entries of an episode with a constant `action`."""
    observation, info = env.reset(seed=seed, options=reset)
    rows, done = [info | {"observation": observation}], False
    while not done:
        observation, rows[-1]["reward"], done, _, info = env.step(np.array(action, np.float32))
        rows.append(info | {"observation": observation})
    return {key: np.array([row[key] for row in rows if key in row]) for key in rows[0]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [
        {},
        SHORT_PHASES | {"noise": 1.0, "turns": [30], "lissajous": [1, 2]},
        SHORT_PHASES | {"period": 7.5, "sizes": [0.5, 1], "outside": 0.5},
    ],
)
def test_environment_checkers_pass(options):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    check_env(gym.make(ENV_ID, render_mode="rgb_array", **options).unwrapped)
    check_for_sb3(gym.make(ENV_ID, **options))


def test_environment_imports_neither_torch_nor_agents():
    code = f"import sys, gymnasium; gymnasium.make('trajectory_env:{ENV_ID}').reset(); print(*sys.modules)"
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "agents", "evaluation"} & set(stdout.split())


def test_observations_and_rewards_follow_feedback_schedule():
    run, action = run_episode(gym.make(ENV_ID, **SHORT_PHASES)), np.array([0.25, -0.125])
    share = np.array([1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0, 0, 0])[:, None]
    assert np.allclose(run["observation"], np.hstack([share * run["target"] + (1 - share) * action, share]))
    assert np.allclose(run["reward"], -((run["target"][1:] - action) ** 2).sum(axis=1))
    # The reward for acting on the last faded observation is about a position that is never shown.
    assert run["closed_loop"][:-1].tolist() == [False] * 7 + [True] * 4
    assert len(run["reward"]) == Options(**SHORT_PHASES).steps


@given(st.floats(0, 360), st.integers(3, 6), st.integers(0, 2**32))
def test_target_traverses_regular_polygon_at_constant_speed(orientation, sides, seed):
    env = gym.make(ENV_ID, sides=sides, washout=0, nudging=60, fade=0, closed=1)
    path = run_episode(env, seed, orientation=orientation)["target"] @ [1, 1j]
    corners = 0.5 * np.exp(1j * (np.radians(orientation) + 2 * np.pi * np.arange(sides) / sides))
    assert np.allclose(np.abs(path[:, None] - corners).min(axis=0), 0)
    assert np.allclose(np.abs(np.diff(path)), sides * abs(corners[1] - corners[0]) / 60)
    assert np.isclose(path[0], path[60])


def test_lissajous_and_points_define_curve():
    t = 2 * np.pi * np.arange(60) / 60
    lissajous_curve = np.stack([np.cos(t), np.sin(2 * t)], axis=1)
    assert np.allclose(
        Options(lissajous=(1, 2)).curve(), 0.5 * lissajous_curve / np.hypot(*lissajous_curve.T).max()
    )
    line_options = Options(points=np.array([[10, 5], [14, 5]]), period=4)
    assert line_options.points == ((10, 5), (14, 5))
    assert np.allclose(line_options.curve(), [[-0.5, 0], [0, 0], [0.5, 0], [0, 0]])


@pytest.mark.parametrize(
    ("options", "angle"),
    [
        ({}, 120),
        ({"sides": 4}, 90),
        ({"lissajous": (1, 2)}, 360),
        ({"points": [(0, 1), (1, 0), (0, -1), (-1, 0)]}, 90),
    ],
)
def test_find_symmetry_angle_returns_smallest_rotation(options, angle):
    assert curves.find_symmetry_angle(Options(**options).curve()) == angle


def test_option_turns_rotates_target_without_changing_feedback_weight():
    rotated_run = run_episode(gym.make(ENV_ID, orientation=10, turns=[90], **SHORT_PHASES))
    reference_run = run_episode(gym.make(ENV_ID, orientation=10, **SHORT_PHASES | {"nudging": 6}))
    assert np.array_equal(rotated_run["share"], reference_run["share"])
    assert rotated_run["switched"].nonzero()[0].tolist() == [5]
    assert rotated_run["orientation"].tolist() == [10] * 5 + [100] * 10
    assert np.allclose(
        rotated_run["target"] @ [1, 1j], reference_run["target"] @ [1, 1j] * 1j ** rotated_run["block"]
    )


def test_option_test_each_adds_closed_loop_for_each_orientation():
    options = SHORT_PHASES | {"turns": [90], "test_each": True}
    run = run_episode(gym.make(ENV_ID, **options))
    assert run["block"][:-1][run["closed_loop"][:-1]].tolist() == [0] * 4 + [1] * 4
    assert len(run["reward"]) == Options(**options).steps


def test_noise_affects_observations_except_in_closed_loop():
    run = run_episode(gym.make(ENV_ID, noise=0.05, fade=0))
    # The first 720 steps are the default washout (120) and nudging (600).
    assert np.std(run["observation"][:720, :2] - run["target"][:720]) == pytest.approx(0.05, rel=0.1)
    assert (run["observation"][720:] == [0.25, -0.125, 0]).all()


def test_seed_determines_orientation_and_start():
    env = gym.make(ENV_ID, **SHORT_PHASES)
    assert np.array_equal(run_episode(env, 0)["target"], run_episode(env, 0)["target"])
    assert len({env.reset(seed=seed)[1]["orientation"] for seed in range(5)}) == 5
    assert len({tuple(env.reset(seed=seed, options={"orientation": 0})[0]) for seed in range(9)}) > 3
    assert {gym.make(ENV_ID, orientation=[5, 7]).reset(seed=s)[1]["orientation"] for s in range(9)} == {5, 7}


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_diverged_episode_keeps_worst_reward(non_finite):
    env = gym.make_vec(ENV_ID, 2, **SHORT_PHASES | {"washout": 0, "nudging": 1})
    env.reset(seed=0)
    for actions in ([[non_finite, 0], [1e30, 0]], [[0, 0], [0, 0]]):
        observations, rewards, _, _, info = env.step(actions)
        assert observations in env.observation_space
        assert rewards[0] == -8 < rewards[1]
        assert info["diverged"].tolist() == [True, False]


def test_render_draws_target_and_action():
    env = gym.make(ENV_ID, render_mode="rgb_array")
    env.reset(seed=0)
    x, y = env.step(np.array([0.8, 0.8], np.float32))[-1]["target"]
    image = env.render()
    assert image[round(127.5 * (1 - y)), round(127.5 * (1 + x))].tolist() == [0, 0, 0]
    assert image[25, 230].tolist() == [213, 94, 0]  # orange, at the action (0.8, 0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nuding": 5}, "Did you mean 'nudging'"),
        ({"nudging": 0}, "nudging must be"),
        ({"closed": 0}, "closed must be"),
        ({"fade": -1}, "fade must be"),
        ({"nudging": 10**7, "turns": [1]}, "Shorten the phases"),
        ({"period": 4, "sides": 5}, "one for each step"),
        ({"orientation": np.nan}, "Each entry of orientation must be a number"),
        ({"lissajous": [1]}, "two frequencies"),
        ({"lissajous": [1, 30]}, "under half the period"),
        ({"lissajous": [1, 2], "sides": 4}, "only one"),
        ({"points": [[0, 0], [1]]}, "pairs of numbers"),
        ({"points": "square"}, "pairs of numbers"),
        ({"points": np.zeros((2, 5))}, r"shape \(n, 2\)"),
        ({"points": [[0, 0], [np.nan, 1]]}, "NaN"),
        ({"points": [[1, 1], [1, 1]]}, "no curve"),
        ({"points": [[0, 0], [1, 1]] * 3, "period": 3}, "variance is below 1e-6"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, **options)


def test_invalid_calls_raise_errors():
    env = gym.make(ENV_ID, **SHORT_PHASES).unwrapped
    env.reset()
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        env.step(1)
    with pytest.raises(InputError, match="Did you mean 'orientation'"):
        env.reset(options={"orientations": 1})
    with pytest.raises(InputError, match="each of the 3"):
        gym.make_vec(ENV_ID, 3).reset(options={"orientation": [1, 2]})
    run_episode(env)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0, 0])


NUDGING_ONLY = {"washout": 0, "nudging": 700, "fade": 0, "closed": 1}
FAMILY = {"sizes": [0.7, 1.3], "speeds": [0.8, 1.2], "widths": [0.6, 1.0], "roundness": [0.0, 0.6]}


def test_period_may_be_fractional():
    path = run_episode(gym.make(ENV_ID, period=47.3, **NUDGING_ONLY))["target"]
    # 473 steps are exactly 10 periods.
    np.testing.assert_allclose(path[473:], path[:-473], atol=1e-12)
    assert np.abs(path[47:] - path[:-47]).max() > 0.01


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_target_matches_size_speed_and_width_in_info(seed):
    run = run_episode(gym.make(ENV_ID, **NUDGING_ONLY | FAMILY | {"roundness": [1, 1]}), seed, orientation=30)
    size, speed, width = (run[key][0] for key in ("size", "speed", "width"))
    unrotated = run["target"] @ [1, 1j] * np.exp(-1j * np.radians(30))
    circle = (unrotated.real + 1j * unrotated.imag / width) / size
    np.testing.assert_allclose(np.abs(circle), 0.5)
    np.testing.assert_allclose(np.angle(circle[1:] / circle[:-1]), 2 * np.pi * speed / 60)


@pytest.mark.parametrize("outside", [0, 0.5])
def test_outside_selects_parameters_inside_or_outside_ranges(outside):
    env = gym.make_vec(ENV_ID, 200, outside=outside, **FAMILY)
    info = env.reset(seed=0)[1]
    for key, (low, high) in zip(("size", "speed", "width", "roundness"), FAMILY.values(), strict=True):
        distance = np.abs(info[key] - (low + high) / 2) / (high - low)
        assert (distance >= outside).all() and (distance <= 0.5 + outside).all()
        assert info[key].min() < (low + high) / 2 < info[key].max()
    sizes = np.hypot(*env.unwrapped.options.family.sample(200, 90).T).max(axis=0)
    assert sizes.max() <= 0.5 * 1.3 and np.ptp(sizes) > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outside": 0.5}, "needs a range"),
        ({"sizes": [1, 2.5]}, "exceeds the action limit"),
        ({"sizes": [0.1, 1], "outside": 0.5}, "0 or less"),
        ({"speeds": [1, 30]}, "under 3 steps"),
        ({"widths": [1]}, "a list of 2 entries"),
    ],
)
def test_invalid_family_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, **options)
