"""All environments follow Gymnasium's conventions."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import trajectory_env  # noqa: F401
from wcst_env import InputError, PreviousActionReward

WCST_ID, CHOICE_ID, TRAJECTORY_ID = "WCST3DShapes-v0", "WCST3DShapesChoice-v0", "TriangleTrajectory-v0"
SHORT_OPTIONS = {
    WCST_ID: {"rules": ["cube", "red wall"], "sequences": 2, "block_length": 5, "block_length_jitter": 4},
    CHOICE_ID: {"rules": ["cube", "red wall"], "sequences": 2, "block_length": 5, "false_feedback": 0.2},
    TRAJECTORY_ID: {
        "washout": 1,
        "nudging": 3,
        "fade": 2,
        "closed": 3,
        "noise": 0.1,
        "turns": [20],
        "period": 6,
    },
}
parametrize_envs = pytest.mark.parametrize("env_id", SHORT_OPTIONS)


def assert_identical(actual, expected):
    """Assert equal values, types, layouts and ownership, recursively. Return the arrays in `actual`."""
    assert type(actual) is type(expected)
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        return assert_identical(tuple(actual.values()), tuple(expected.values()))
    if isinstance(actual, tuple):
        return [array for pair in zip(actual, expected, strict=True) for array in assert_identical(*pair)]
    if not isinstance(actual, np.ndarray):
        assert actual == expected
        return []
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert all(
        actual.flags[flag] == expected.flags[flag] for flag in ("C_CONTIGUOUS", "OWNDATA", "WRITEABLE")
    )
    return [actual]


def sample_call(rng, env_id, count):
    """Return a function that makes one random call on a vector environment of `count` sub-environments."""
    kind, number = (
        rng.choice(["step", "reset", "inspect", "generators"], p=[0.85, 0.1, 0.04, 0.01]),
        rng.integers(9),
    )
    if kind == "step":
        if env_id == TRAJECTORY_ID:
            actions = rng.uniform(-1.2, 1.2, (count, 2))
        else:
            actions = rng.integers(2 if env_id == WCST_ID else 3, size=count)
        if env_id == TRAJECTORY_ID and rng.random() < 0.03:
            actions[0] = np.nan
        return lambda env: env.step(actions)
    if kind == "inspect":
        return lambda env: (env.render(), env.np_random_seed, *(g.bit_generator.state for g in env.np_random))
    if kind == "generators":
        return lambda env: env.set_attr(
            "np_random", [np.random.default_rng([number, i]) for i in range(count)]
        )
    seed = [None, int(number), [[None, 0, 7][i] for i in rng.integers(3, size=count)]][rng.integers(3)]
    option_name = "orientation" if env_id == TRAJECTORY_ID else "step"
    options = {option_name: int(number % 4)} if rng.random() < 0.3 else {}
    if rng.random() < 0.6:
        options["reset_mask"] = (rng.random(count) < 0.4) | (np.arange(count) == number % count)
    return lambda env: env.reset(seed=seed, options=dict(options))


@parametrize_envs
@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(0, marks=pytest.mark.slow),
        *range(1, 4),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 12)),
    ],
)
def test_native_vector_env_matches_sync_mode_on_random_calls(env_id, seed):
    rng = np.random.default_rng(seed)
    is_wrapped = seed % 4 == 3
    count = int(rng.choice([1, 3, 5, 70] if seed == 0 else [1, 3, 5]))
    options = SHORT_OPTIONS[env_id] | {"render_mode": [None, "rgb_array"][seed % 2]}
    options |= {"max_episode_steps": int(rng.integers(1, 14))} if seed % 3 else {}
    native = gym.make_vec(env_id, count, **options)
    native = PreviousActionReward(native) if is_wrapped else native
    sync = gym.make_vec(
        env_id, count, "sync", wrappers=[PreviousActionReward] if is_wrapped else [], **options
    )
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert native.metadata == sync.metadata
    assert_identical(native.reset(seed=seed), sync.reset(seed=seed))
    for _ in range(300):
        call = sample_call(rng, env_id, count)
        try:
            actual, expected = call(native), call(sync)
        except AttributeError:  # wrappers do not forward `set_attr`
            actual, expected = call(native.unwrapped), call(sync)
        for array in assert_identical(actual, expected):
            array[...] = 1  # the caller owns the array, so this must not affect the environment


@parametrize_envs
def test_seeds_are_reported_and_may_be_numpy_integers(env_id):
    env, envs = gym.make(env_id, **SHORT_OPTIONS[env_id]), gym.make_vec(env_id, 2, **SHORT_OPTIONS[env_id])
    np.testing.assert_equal(env.reset(), env.reset(seed=env.np_random_seed))
    np.testing.assert_equal(envs.reset(), envs.reset(seed=envs.np_random_seed))
    np.testing.assert_equal(env.reset(seed=np.int64(3)), env.reset(seed=3))
    np.testing.assert_equal(envs.reset(seed=np.uint8(255)), envs.reset(seed=np.array([255, 256])))


@parametrize_envs
def test_user_set_generator_determines_episodes(env_id):
    def get_first_observations(seed):
        env = gym.make(env_id)
        env.reset(seed=0)
        env.np_random = np.random.default_rng(seed)
        return [env.reset()[0].tobytes() for _ in range(2)]

    assert get_first_observations(1) == get_first_observations(1)
    assert len({*get_first_observations(1), *get_first_observations(2)}) == 4


def test_orientation_is_uncorrelated_with_agent_generator():
    env = gym.make(TRAJECTORY_ID)
    orientations = [env.reset(seed=seed)[1]["orientation"] for seed in range(400)]
    samples = np.array([np.random.default_rng(seed).random(4) for seed in range(400)])
    assert np.abs(np.corrcoef(orientations, samples.T)[0, 1:]).max() < 0.15


@parametrize_envs
@pytest.mark.parametrize(
    "make_env",
    [
        gym.make,
        pytest.param(lambda env_id: PreviousActionReward(gym.make_vec(env_id, 2)), marks=pytest.mark.slow),
    ],
)
def test_copies_are_small_and_continue_identically(env_id, make_env):
    env = make_env(env_id)
    env.reset(seed=0)
    action = env.action_space.sample()
    for _ in range(1000):
        env.step(action)
    # Most of a pickle is the bounds of the observation spaces, which hold an image for each card.
    assert len(pickle.dumps(env)) < 500_000 * getattr(env.unwrapped.options, "card_count", 1)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for _ in range(1000 if env_id == WCST_ID else 900):
        expected = env.step(action)
        for env_copy in copies:
            np.testing.assert_equal(env_copy.step(action), expected)


def test_previous_action_reward_hides_closed_loop_rewards():
    env, action = (
        PreviousActionReward(gym.make(TRAJECTORY_ID, **SHORT_OPTIONS[TRAJECTORY_ID])),
        np.float32([0.9, -0.5]),
    )
    _, info = env.reset(seed=0)
    done, hidden_flags = False, []
    while not done:
        hidden_flags.append(info["closed_loop"])
        observation, reward, done, _, info = env.step(action)
        assert observation in env.observation_space
        assert (observation["previous_action"] == action).all()
        assert observation["previous_reward"] == pytest.approx(0 if hidden_flags[-1] else reward)
    assert sum(hidden_flags) == 3


@parametrize_envs
@pytest.mark.slow
def test_torchrl_opens_environment_by_id(env_id):
    from torchrl.envs import GymEnv, check_env_specs

    env = GymEnv(env_id)
    check_env_specs(env)
    assert len(env.rollout(5)) == 5


@parametrize_envs
def test_call_matches_sync_mode(env_id):
    native, sync = (gym.make_vec(env_id, 3, mode, render_mode="rgb_array") for mode in (None, "sync"))
    native.reset(seed=0)
    sync.reset(seed=0)
    attributes = ("render", "render_mode", "options", "np_random_seed", "action_space", "observation_space")
    calls = [("get_wrapper_attr", "options"), ("has_wrapper_attr", "options"), ("has_wrapper_attr", "x")]
    for arguments in (*zip(attributes), *calls, ("close",)):
        assert_identical(native.call(*arguments), sync.call(*arguments))
    with pytest.raises(InputError, match=r"Use envs\.step"):
        native.call("step", 0)


@parametrize_envs
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_vector", [False, True])
def test_actions_may_be_tensors_that_require_gradients(env_id, dtype, is_vector):
    import torch

    envs = [
        PreviousActionReward(gym.make_vec(env_id, 2) if is_vector else gym.make(env_id).unwrapped)
        for _ in range(2)
    ]
    actions = np.ones(envs[0].action_space.shape, envs[0].action_space.dtype)
    for env in envs:
        env.reset(seed=0)
    tensor = torch.tensor(actions, dtype=getattr(torch, dtype), requires_grad=True)
    assert_identical(envs[0].step(tensor)[:2], envs[1].step(actions)[:2])
