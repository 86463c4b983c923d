"""Whatever units the data comes in, every offline agent learns the same."""

from dataclasses import replace

import numpy as np
import pytest

from offrl.algorithms.registry import built_in_names, find_algorithm
from offrl.core.buffer import Buffer, Header
from offrl.core.spaces import Space, Spec
from tests.helpers import CONTINUOUS, TABULAR, random_buffer, trained

ROWS, FEATURES = 1000, 4
# A pressure, a trace gas, a flipped sign, and a constant.
SCALES, SHIFTS = np.array([800, 1e-7, -3, 0]), np.array([130_000, 1e-6, 50, 1e4])
LEARNERS = [
    name
    for name in built_in_names()
    if name != "random" and find_algorithm(name).observations == "any"
]


def best_action(seen, discrete):
    return (
        (seen[:, 0] > seen[:, 1]).astype(int)
        if discrete
        else np.tanh(seen[:, :1] - seen[:, 1:2]) / 2
    )


def reward_of(action, seen, discrete):
    best = best_action(seen, discrete)
    return 1.0 * (action == best) if discrete else 1 - np.abs(action - best)[:, 0]


def regret(name, scales, shifts, reward_scale, **settings):
    """On a noisy expert's log of a problem whose best action needs both of the odd features."""
    algorithm, rng = find_algorithm(name), np.random.default_rng(0)
    discrete = algorithm.actions == "discrete" or name == "dqn"
    seen = rng.normal(size=(ROWS + 1, FEATURES))
    shown = np.float32(seen * scales + shifts)
    seen, best = seen[:-1], best_action(seen[:-1], discrete)
    if discrete:
        action, space = best ^ (rng.random(ROWS) < 0.3), Space(size=2, discrete=True)
    else:
        action = np.float32(best + rng.normal(0, 0.25, best.shape)).clip(-1, 1)
        space = Space(size=1, low=(-1,), high=(1,))
    reward, ends = (
        np.float32(reward_scale * reward_of(action, seen, discrete)),
        np.arange(ROWS) % 2 == 1,
    )
    header = Header(spec=Spec(observation=Space(size=FEATURES), action=space))
    buffer = Buffer(header, shown[:-1], action, reward, shown[1:], ends, np.zeros(ROWS, bool))
    sizes = {"hidden": (32, 32), "vae_hidden": (32, 32), "batch_size": 64, "action_samples": 2}
    sizes |= {
        "rollout_starts": 500,
        "rollout_period": 200,
        "model_updates": 500,
        "real_share": 0.5,
        "critics": 3,
    }
    quick = dict.fromkeys(["lr", "actor_lr", "critic_lr"], 2e-3) | sizes
    settings |= {key: quick[key] for key in quick.keys() & algorithm.Config.model_fields.keys()}
    policy = trained(name, buffer, 800, **settings).policy
    return 1 - reward_of(policy.act(shown[:-1]), seen, discrete).mean()


@pytest.mark.parametrize("name", LEARNERS)
def test_units_make_no_difference(name):
    plain = regret(name, np.array([1, 1, 1, 0]), 0, 1)
    assert plain < 0.2  # a constant action has 0.3, or 0.5 if discrete
    for reward_scale in (1e-5, 1e5):
        assert regret(name, SCALES, SHIFTS, reward_scale) < plain + 0.04


def test_control_without_scaling_they_do():
    assert regret("bc", SCALES, SHIFTS, 1, normalize_observations=False) > 0.28
    assert regret("ddpg", np.array([1, 1, 1, 0]), 0, 1e-5, normalize_rewards=False) > 0.28


@pytest.mark.parametrize("name", ["q_learning", "double_q_learning", "bcql"])
def test_a_table_scales_with_its_rewards(name):
    buffer = random_buffer(TABULAR)
    plain, scaled = (
        trained(name, replace(buffer, reward=buffer.reward * k), 100).policy for k in (1, 1024)
    )
    states = np.arange(6)
    np.testing.assert_allclose(scaled.value(states), 1024 * plain.value(states), rtol=1e-5)


def test_a_rare_reward_of_one_stays_one():
    buffer = random_buffer(CONTINUOUS)
    buffer.reward[:] = np.arange(len(buffer)) == 9
    assert trained("iql", buffer, 1, hidden=(8,)).policy.scaling.reward_scale == 1
    assert (
        trained("iql", buffer, 1, hidden=(8,), return_range=1000.0).policy.scaling.reward_scale
        == 1000
    )


def test_a_feature_that_never_changed_has_no_effect_when_it_does():
    buffer = random_buffer(CONTINUOUS)
    buffer.observation[:, 0] = buffer.next_observation[:, 0] = 0.1
    policy = trained("bc", buffer, 50, hidden=(8,)).policy
    np.testing.assert_array_equal(*policy.act([[0.1, 1, 1, 1, 1], [1e6, 1, 1, 1, 1]]))


def test_a_growing_buffer_scales_what_comes_to_life_later():
    buffer = random_buffer(CONTINUOUS, grows_from=20)
    buffer.observation[:, 0] = np.where(np.arange(200) < 80, 0, 5000)
    buffer.reward[:] = np.where(np.arange(200) < 80, 0, 250)
    scaling = trained("ddpg", buffer, 400, hidden=(8,)).policy.scaling
    assert scaling.std[0] == 5000 and scaling.reward_scale == pytest.approx(1 / 250)
