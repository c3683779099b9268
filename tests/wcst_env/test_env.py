"""The card-sorting environment with its basic options."""

import hashlib
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import wcst_env
from wcst_env import DEFAULT_RULES, InputError, PreviousActionReward, parse_rule

ENV_ID = "WCST3DShapes-v0"


def run_episode(seed=0, **options):
    """Return a table of `info` and `reward` for each trial of an episode with only correct actions."""
    env = gym.make(ENV_ID, **options)
    _, info = env.reset(seed=seed)
    rows, done = [], False
    while not done:
        row = info
        _, reward, done, truncated, info = env.step(row["label"])
        assert not truncated
        rows.append(row | {"reward": reward})
    return pd.DataFrame(rows)


def get_rule_sequences(table):
    """Return a tuple of rule indices for each sequence in `table`."""
    return [tuple(rules) for _, rules in table.drop_duplicates("block").groupby("sequence")["rule"]]


def test_environment_checkers_pass_without_warnings():
    from stable_baselines3.common.env_checker import check_env as check_sb3

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(ENV_ID).unwrapped)
        check_sb3(gym.make(ENV_ID))
        check_sb3(PreviousActionReward(gym.make(ENV_ID)))


def test_default_options_match_paper():
    table = run_episode()
    blocks = table.groupby("block")
    assert len(table) == 10 * 12 * 800
    assert set(blocks.size()) == {800}
    assert set(blocks["label"].sum()) == {400}
    assert all(sorted(order) == list(range(12)) for order in get_rule_sequences(table))
    assert len(set(get_rule_sequences(table))) == 10
    assert (table["reward"] == 1).all()
    assert table.index[table["switched"]].tolist() == list(range(800, len(table), 800))
    assert (table["switched"] == (table["rule"].diff().fillna(0) != 0)).all()

    # floor, wall and object in hues 0, 0.3 and 0.6, then three shapes
    rule_tests = np.array(
        [(factor, value) for factor in range(3) for value in (0, 3, 6)] + [(4, 0), (4, 1), (4, 2)]
    )
    factor, value = rule_tests[table["rule"]].T
    assert ((np.stack(table["factors"])[np.arange(len(table)), factor] == value) == table["label"]).all()


def test_fixed_order_resumes_after_shuffled_sequence():
    first, second, third, fourth = get_rule_sequences(
        run_episode(order="fixed", sequences=4, shuffled_sequences=[3], block_length=2)
    )
    assert first == second == fourth != third
    assert first != get_rule_sequences(run_episode(seed=1, order="fixed", sequences=1, block_length=2))[0]


def test_explicit_order_may_repeat_rules():
    table = run_episode(
        rules=["cube", "Red Wall", "sphere"],
        order=["cube", "wall=red", 0, "SPHERE"],
        sequences=2,
        block_length=4,
    )
    assert get_rule_sequences(table) == [(0, 1, 0, 2)] * 2


@given(seed=st.integers(0, 2**32), length=st.integers(1, 40), jitter=st.floats(0, 0.99))
def test_jittered_blocks_are_balanced_and_within_bounds(seed, length, jitter):
    jitter = int(jitter * length)
    blocks = run_episode(seed, sequences=1, block_length=length, block_length_jitter=jitter).groupby("block")[
        "label"
    ]
    assert blocks.size().between(length - jitter, length + jitter).all()
    assert (abs(2 * blocks.sum() - blocks.size()) == length % 2).all()


def test_false_feedback_changes_rewards_but_not_factors():
    clean, noisy = (run_episode(sequences=1, false_feedback=rate) for rate in (0, 0.1))
    assert noisy["reward"].mean() == pytest.approx(0.9, abs=0.015)
    np.testing.assert_array_equal(np.stack(clean["factors"]), np.stack(noisy["factors"]))


def test_independent_sampling_ignores_active_rule():
    table = run_episode(sequences=1, sampling="independent")
    factors = np.stack(table["factors"])
    assert set(factors[:, :3].ravel()) == {0, 3, 6}
    assert set(factors[:, 4]) == {0, 1, 2}
    red_walls = pd.Series(factors[:, 1] == 0).groupby(table["rule"]).mean()
    np.testing.assert_allclose(red_walls, 1 / 3, atol=0.07)


def test_parse_rule_accepts_alternative_spellings():
    assert {
        parse_rule(text).name for text in ("red and cube", "Cube AND object=red", "shape:cube and red_object")
    } == {"red object and cube"}
    scenes = np.array([[0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 0], [0, 0, 1, 0, 1, 0]])
    assert parse_rule("red and cube")(scenes).tolist() == [True, False, False, False]
    assert parse_rule("red or cube")(scenes).tolist() == [True, True, True, False]
    assert parse_rule("orange floor").name == "orange floor"


def test_rule_seed_samples_three_values_of_each_factor():
    rules = wcst_env.Options(rule_seed=0).rules
    assert rules != DEFAULT_RULES
    for surface in ("floor", "wall", "object"):
        assert sum(name.endswith(surface) for name in rules) == 3
    assert len(rules) == 12


ROLLOUT_SCRIPT = """
import hashlib, random, sys
import gymnasium as gym, numpy as np
env, digest = gym.make("wcst_env:WCST3DShapes-v0", block_length=100), hashlib.sha256()
env.reset(seed=int(sys.argv[1]))
for _ in range(3000):
    np.random.seed(), random.seed()
    digest.update(env.step(random.getrandbits(1))[0].tobytes())
assert not {"torch", "agents", "evaluation", "h5py", "pandas"} & set(sys.modules)
print(digest.hexdigest())
"""


@pytest.mark.slow
def test_images_depend_only_on_seed_and_need_no_torch():
    def hash_in_subprocess(seed):
        return subprocess.check_output([sys.executable, "-c", ROLLOUT_SCRIPT, str(seed)], text=True).strip()

    env, digest = gym.make(ENV_ID, block_length=100), hashlib.sha256()
    env.reset(seed=5)
    env.step(0)
    env.reset(seed=0)
    for _ in range(3000):
        digest.update(env.step(1)[0].tobytes())
    assert hash_in_subprocess(0) == digest.hexdigest() != hash_in_subprocess(1)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make(ENV_ID, render_mode="rgb_array"),
        lambda: gym.make_vec(ENV_ID, 2, render_mode="rgb_array"),
    ],
)
def test_observations_match_info_and_share_no_memory(make_env):
    env, retained_observations = make_env(), []
    image, info = env.reset(seed=0)
    for step in range(300):
        expected = wcst_env.render(info["factors"].reshape(-1, 6)).reshape(image.shape)
        if step % 2:
            image[...], info["factors"][...] = 0, 0
        else:
            retained_observations.append((image, expected))
        np.testing.assert_array_equal(env.render(), expected)
        image, _, _, _, info = env.step(env.action_space.sample())
    assert all((image == expected).all() for image, expected in retained_observations)


def test_stream_matches_released_digest():
    digest = hashlib.sha256()
    for options in (
        {},
        {"order": "fixed", "shuffled_sequences": [2], "block_length_jitter": 5},
        {"order": [0, 4, 0, 9], "false_feedback": 0.2},
        {"sampling": "independent", "rule_seed": 3},
    ):
        env = gym.make_vec(ENV_ID, 2, sequences=3, block_length=7, **options)
        env.reset(seed=[0, 5])
        for _ in range(600):
            _, rewards, done, _, info = env.step([1, 1])
            digest.update(repr([x.tolist() for x in (rewards, done, info["factors"], info["rule"])]).encode())
    assert digest.hexdigest()[:16] == "073dc07364ffc0a1"


def test_switched_is_true_only_when_rule_changes():
    table = run_episode(order=[0, 0, 0, 1, 1, 0], sequences=1, block_length=2)
    assert table.index[table["switched"]].tolist() == [6, 10]


def test_sample_labels_match_pixels_and_cover_every_rule():
    rules = ["red wall and cube", "blue floor"]
    images, labels = wcst_env.sample(rules, 200)
    floors = images[:, -1, 0].astype(int)
    assert (labels[:, 1] == ((floors[:, 0] == 0) & (floors[:, 2] > 2 * floors[:, 1]))).all()
    assert labels.mean(axis=0).min() >= 0.25
    assert np.array_equal(images, wcst_env.sample(rules, 200).images)
    assert not np.array_equal(images, wcst_env.sample(rules, 200, seed=1).images)


def test_reset_option_step_skips_trials():
    full_env, resumed_env = gym.make(ENV_ID, block_length=10), gym.make(ENV_ID, block_length=10)
    full_env.reset(seed=0)
    for _ in range(333):
        image, *_, info = full_env.step(0)
    np.testing.assert_equal(resumed_env.reset(seed=0, options={"step": 333}), (image, info))
    for _ in range(300):
        np.testing.assert_equal(resumed_env.step(1), full_env.step(1))
    with pytest.raises(InputError, match="past the episode's last trial"):
        resumed_env.reset(options={"step": 1200})


def test_previous_action_reward_adds_both_to_observation():
    env = PreviousActionReward(gym.make(ENV_ID))
    observation, info = env.reset(seed=0)
    assert not observation["previous_action"].any()
    observation, *_ = env.step(info["label"])
    assert observation["previous_action"].tolist() == np.eye(2)[info["label"]].tolist()
    assert observation["previous_reward"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_lenght": 5}, "Did you mean 'block_length'"),
        ({"rules": ["red wal"]}, "Did you mean 'red wall'"),
        ({"rules": ["cube", "CUBE"]}, "listed twice"),
        ({"rules": ["cube and sphere"]}, "same answer"),
        ({"rules": ["red and cube or sphere"]}, "ambiguous"),
        ({"rules": ["cube"], "rule_seed": 1}, "either rules or rule_seed"),
        ({"order": "fixd"}, "Did you mean 'fixed'"),
        ({"order": ["cube", "pink wall"]}, "rule in order"),
        ({"shuffled_sequences": [11]}, "from 1 to 10"),
        ({"block_length": 0}, "block_length must be"),
        ({"block_length": 2.5}, "an integer"),
        ({"block_length_jitter": 800}, "from 0 to 799"),
        ({"sequences": 50_000}, "Lower sequences"),
        ({"false_feedback": float("nan")}, "false_feedback"),
        ({"images": "nowhere.h5"}, "no images at"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(ENV_ID, **options)


@pytest.mark.parametrize("action", [2, -1, 0.5, None, "1", [0, 1], np.nan])
def test_invalid_actions_raise_input_error(action):
    single_env, vector_env = gym.make(ENV_ID).unwrapped, gym.make_vec(ENV_ID, 1)
    for env, env_action in ((single_env, action), (vector_env, [action])):
        env.reset(seed=0)
        with pytest.raises(InputError, match="follows the rule"):
            env.step(env_action)


def test_step_after_termination_raises_reset_needed():
    env = gym.make(ENV_ID, rules="cube", sequences=1, block_length=1)
    env.reset(seed=0)
    assert env.step(0)[2] is True
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


@given(seed=st.integers(0, 1000), order=st.sampled_from([(0, 1), (0, 1, 2), (0, 1, 0, 2)]))
def test_shuffled_sequence_differs_with_few_rules(seed, order):
    first, second = get_rule_sequences(
        run_episode(seed, order=order, sequences=2, shuffled_sequences=2, block_length=1)
    )
    assert first != second
