"""The choice task. `test_gymnasium_contract.py` compares its vector environment with sync mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import take_trial_rows
from tests.stream_digests import hash_stream, write_image_set
from wcst_env import (
    DEFAULT_RULES,
    ChoiceOptions,
    InputError,
    Options,
    PreviousActionReward,
    ShowMove,
    parse_rule,
    render,
)
from wcst_env.schedule import Schedule

ENV_ID = "WCST3DShapesChoice-v0"
COMPOUND_RULES = ["red object and cube", "red wall or blue wall", "green floor or sphere", "cube"]


def take_rows(step_count, **options):
    """Return the first trials of seed 0, and whether each card follows each rule: (trials, cards, rules)."""
    schedule = Schedule(ChoiceOptions(**options))
    rows = take_trial_rows(schedule, 0, step_count)
    return rows, np.stack([rule(rows["factors"]) for rule in schedule.rules], axis=-1)


def score_observer_without_feedback(rows, follows):
    """Return the accuracy of an observer that knows the block boundaries and sees no rewards.

    A rule remains possible while exactly one card of each trial follows it. The observer chooses the card
    that follows the most possible rules.
    """
    scores = []
    for block in np.unique(rows["block"]):
        is_possible = np.ones(follows.shape[-1], bool)
        for trial in np.flatnonzero(rows["block"] == block):
            is_possible &= follows[trial].sum(axis=0) == 1
            votes = follows[trial][:, is_possible].sum(axis=1)
            is_best = votes == votes.max()
            scores.append(is_best[rows["label"][trial]] / is_best.sum())
    return np.mean(scores)


@pytest.mark.parametrize("card_count", [2, 3, 4])
@pytest.mark.parametrize("design", ["default", "compound", "user"])
def test_exactly_one_card_follows_rule_at_uniform_index(card_count, design, tmp_path):
    options = {
        "default": {},
        "compound": {"rules": COMPOUND_RULES},
        "user": {"images": write_image_set(tmp_path / "set.npz")},
    }[design]
    rows, follows = take_rows(2400, card_count=card_count, block_length=200, **options)
    follows_current = follows[np.arange(len(rows)), :, rows["rule"]]
    np.testing.assert_array_equal(follows_current, np.eye(card_count)[rows["label"]])
    np.testing.assert_allclose(follows_current.mean(axis=0), 1 / card_count, atol=0.04)
    assert np.mean(rows["label"][1:] == rows["label"][:-1]) == pytest.approx(1 / card_count, abs=0.04)


@pytest.mark.parametrize("card_count", [3, 4])
@pytest.mark.parametrize("options", [{}, {"rule_seed": 3}, {"rules_per_episode": 2}])
def test_cards_give_no_evidence_on_rule_or_answer(card_count, options):
    rows, follows = take_rows(600, card_count=card_count, block_length=50, **options)
    assert (follows.sum(axis=1) == 1).all()
    assert (follows.sum(axis=2) == 12 // card_count).all()
    assert (np.diff(np.sort(rows["factors"][:, :, [0, 1, 2, 4]], axis=1), axis=1) > 0).all()
    assert score_observer_without_feedback(rows, follows) == pytest.approx(1 / card_count)


def test_two_cards_reveal_rule_only_if_factor_has_more_than_two_tested_values():
    rows, follows = take_rows(600, card_count=2, block_length=50)
    assert score_observer_without_feedback(rows, follows) > 0.9
    rules = [rule for index, rule in enumerate(DEFAULT_RULES) if index % 3]
    rows, follows = take_rows(600, card_count=2, block_length=50, rules=rules)
    assert score_observer_without_feedback(rows, follows) == 0.5


def test_user_set_with_all_combinations_gives_no_evidence(tmp_path):
    index = np.arange(180)
    images = index.astype(np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    np.savez(tmp_path / "set.npz", images=images, digit=index % 3, style=index // 3 % 3)
    rows, follows = take_rows(300, images=str(tmp_path / "set.npz"), block_length=50)
    assert score_observer_without_feedback(rows, follows) == pytest.approx(1 / 3)


def test_rules_of_reset_determine_cards():
    rules = ["pink wall", "lime wall", "mint wall"]
    _, info = gym.make(ENV_ID).reset(seed=0, options={"rules": rules})
    assert [parse_rule(rule)(info["factors"]).sum() for rule in rules] == [1, 1, 1]


@pytest.mark.parametrize("options", [{}, {"order": "grid"}, {"rules_per_episode": 4}])
def test_blocks_match_yes_no_task(options):
    options = options | {"block_length": 5}
    choice, yes_no = (take_trial_rows(Schedule(cls(**options)), 3, 200) for cls in (ChoiceOptions, Options))
    for key in ("rule", "block", "sequence", "switched"):
        np.testing.assert_array_equal(choice[key], yes_no[key])


def test_observations_and_rendering_show_cards_of_info():
    env, vectors = (
        gym.make(ENV_ID, card_count=4, observation=observation, render_mode="rgb_array")
        for observation in ("image", "factors")
    )
    (cards, info), (one_hot, _) = env.reset(seed=1), vectors.reset(seed=1)
    np.testing.assert_array_equal(cards, render(info["factors"]))
    np.testing.assert_array_equal(env.render(), np.hstack(list(cards)))
    np.testing.assert_array_equal(vectors.render(), env.render())
    offsets = np.cumsum([0, 10, 10, 10, 8, 4])
    np.testing.assert_array_equal(one_hot.nonzero()[1].reshape(4, 6), info["factors"] + offsets)


@pytest.mark.parametrize(("offset", "expected"), [(0, 0.8), (1, 0.2), (2, 0.2)])
def test_false_feedback_inverts_reward_of_any_card(offset, expected):
    envs = gym.make_vec(ENV_ID, 8, observation="factors", false_feedback=0.2)
    _, info = envs.reset(seed=0)
    rewards = []
    for _ in range(250):
        _, reward, _, _, info = envs.step((info["label"] + offset) % 3)
        rewards.append(reward)
    assert np.mean(rewards) == pytest.approx(expected, abs=0.03)


def test_block_ends_after_criterion_correct_choices():
    env = gym.make(ENV_ID, observation="factors", block_end="criterion", criterion=3, block_length=20)
    _, info = env.reset(seed=0)
    blocks = []
    for offset in (0, 0, 2, 0, 0, 0, 0, 0, 0):
        *_, info = env.step((info["label"] + offset) % 3)
        blocks.append(info["block"])
    assert blocks == [0, 0, 0, 0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize("is_vector", [False, True])
def test_wrappers_add_choice_reward_and_move(is_vector):
    options = {"order": "ring", "block_length": 1, "card_count": 4}
    env = gym.make_vec(ENV_ID, 2, **options) if is_vector else gym.make(ENV_ID, **options)
    env = ShowMove(PreviousActionReward(env))
    _, first_info = env.reset(seed=0)
    observation, *_, info = env.step(first_info["label"])
    assert observation in env.observation_space
    np.testing.assert_array_equal(observation["previous_action"], np.eye(4)[first_info["label"]])
    np.testing.assert_array_equal(observation["move"].argmax(axis=-1), info["move"])
    assert observation["previous_reward"].all()


@pytest.mark.filterwarnings("ignore:.*unconventional shape")  # the leading axis of cards
@pytest.mark.parametrize("options", [{}, {"observation": "factors", "card_count": 2}])
def test_environment_checkers_pass(options):
    from stable_baselines3.common.env_checker import check_env as check_sb3_env

    check_env(gym.make(ENV_ID, **options).unwrapped)
    check_sb3_env(gym.make(ENV_ID, **options))


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (ENV_ID, {"card_count": 1}, "card_count must be an integer from 2 to 4"),
        (ENV_ID, {"card_count": 5}, "card_count must be an integer from 2 to 4"),
        (ENV_ID, {"sampling": "independent"}, "'sampling'"),
        ("WCST3DShapes-v0", {"card_count": 3}, "'card_count'"),
    ],
)
def test_invalid_option_is_refused(env_id, options, message):
    with pytest.raises(InputError, match=message):
        gym.make_vec(env_id, **options)


@pytest.mark.parametrize("action", [3, -1, 0.5, "0"])
def test_invalid_action_is_refused(action):
    env, envs = gym.make(ENV_ID).unwrapped, gym.make_vec(ENV_ID, 2)
    for target, actions in ((env, action), (envs, [0, action])):
        target.reset(seed=0)
        with pytest.raises(InputError, match="index of a card, from 0 to 2"):
            target.step(actions)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"block_length": 300}, "ae8cad6e3765d253"),
        ({"card_count": 2, "order": "grid", "block_length": 20, "block_end": "chance"}, "d042bc52bc87c3a9"),
        ({"card_count": 4, "block_length": 30, "block_end": "criterion", "criterion": 3}, "d1f9e75883fa31b2"),
        (
            {"rules": COMPOUND_RULES, "sequences": 1, "block_length": 40, "false_feedback": 0.1},
            "d02f3d8d62d7f1f8",
        ),
        ({"images": "set.npz", "block_length": 40, "block_length_jitter": 10}, "617eff750159f2e4"),
    ],
)
def test_stream_matches_released_digest(options, expected, tmp_path):
    if "images" in options:
        options = options | {"images": write_image_set(tmp_path / options["images"])}
    assert hash_stream(ENV_ID, options, 320)[:16] == expected
