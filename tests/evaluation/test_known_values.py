"""True values, critics and FQE against closed-form answers, each with a control that misses."""

from dataclasses import replace

import numpy as np
import pytest

from offrl.core.errors import UserError
from offrl.core.settings import Recipe
from offrl.core.spaces import EnvSpec
from offrl.estimation.settings import FQESettings
from offrl.evaluation.evaluator import Evaluator
from offrl.evaluation.fqe import HeldOutFit, split_by_episode
from offrl.evaluation.settings import EvaluateSettings
from offrl.evaluation.true_values import values_from_rows, values_from_starts
from offrl.policies.policy import Policy
from offrl.simulators.rollouts import SimulatorPool
from tests.envs import HIGH, LOW, TARGET, reward_of
from tests.helpers import evaluated, rollout, trained

GAMMA = 0.9
ENV = "tests.envs:Restorable-v0"
SMALL = {"hidden": (32, 32), "gamma": GAMMA, "tau": 0.05}


@pytest.fixture(scope="module")
def buffer():
    return rollout(ENV, 3000)


def always(action):
    return lambda seen: np.tile(np.float32(action), (len(seen), 1))


def as_if_terminated(buffer):
    return replace(buffer, terminated=buffer.truncated)


def test_random_actions_fill_uneven_bounds(buffer):
    np.testing.assert_allclose(buffer.action.min(0), LOW, atol=0.2)
    np.testing.assert_allclose(buffer.action.max(0), HIGH, atol=0.2)
    assert buffer.truncated.sum() == 600 and not buffer.terminated.any()


def test_noise_is_in_half_action_ranges():
    noisy = rollout(ENV, 3000, always((LOW + HIGH) / 2), noise=0.1)
    np.testing.assert_allclose(noisy.action.std(0), [5, 0.3], rtol=0.05)


def test_true_values_run_through_the_time_limit(buffer):
    rows = np.arange(40)
    values = values_from_rows(
        SimulatorPool(EnvSpec(id=ENV)), always(TARGET), GAMMA, buffer[rows], rows
    )
    known = reward_of(buffer.action[rows]) + GAMMA / (1 - GAMMA)
    np.testing.assert_allclose(values, known, atol=0.01)
    _, from_starts = values_from_starts(
        SimulatorPool(EnvSpec(id=ENV)), always(TARGET), GAMMA, 3, seed=0
    )
    np.testing.assert_allclose(from_starts, 10, atol=0.01)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpg", {}),
        ("ddpg", {"prioritized": True, "normalize_observations": True, "return_range": 5.0}),
        ("bcq", {"vae_hidden": (16, 16), "phi": 1.0}),
        ("dqn", {"target": "double", "target_period": 20, "bins": 11}),
    ],
)
def test_a_trained_critic_hits_the_known_value(buffer, name, settings):
    policy = trained(name, buffer, 2500, **SMALL, **settings).policy
    metrics, pairs = evaluated(policy, buffer)
    # The state is an angle that turns by 1 at each step, whatever the action.
    rows, steps = buffer[pairs["row"]], np.arange(1, 200)
    angles = (rows.sim_state + steps).ravel()
    later = reward_of(policy.act(np.column_stack([np.cos(angles), np.sin(angles)])))
    known = reward_of(rows.action) + later.reshape(len(rows), -1) @ GAMMA**steps
    np.testing.assert_allclose(pairs["true_value"], known, atol=0.011)
    # A maximum over noisy choices puts BCQ and DQN up to 6% off, depending on the seed.
    tolerance = 0.05 if name == "ddpg" else 0.1
    assert metrics["value_estimate"] == pytest.approx(known.mean(), rel=tolerance)
    assert metrics["return"] > 4.5  # of 5; the middle of the bounds gives 2.5


def test_control_time_limits_taken_for_terminations_miss(buffer):
    policy = trained("ddpg", as_if_terminated(buffer), 2500, **SMALL).policy
    metrics, _ = evaluated(policy, buffer)
    assert metrics["value_estimate"] < 0.5 * metrics["true_value"]


def test_fqe_hits_the_known_value_and_its_control_misses(buffer):
    settings, action = FQESettings(updates=2500, hidden=(32, 32), batch_size=64), [30, -1]
    known = reward_of(np.float32(action)) / (1 - GAMMA)
    fitted = HeldOutFit(always(action), GAMMA, buffer, settings, seed=0)
    assert fitted.start_value() == pytest.approx(known, rel=0.03)
    assert fitted.held_out_td_error() < 0.05
    control = HeldOutFit(always(action), GAMMA, as_if_terminated(buffer), settings, seed=0)
    assert control.start_value() < 0.5 * known


def test_held_out_rows_are_whole_episodes(buffer):
    by_episode = split_by_episode(buffer, 0.1, seed=0).reshape(-1, 5)
    assert by_episode.all(1).sum() == by_episode.any(1).sum() == 60


def test_without_a_simulator_nothing_is_called_true_or_a_return(buffer):
    spec = buffer.header.spec.model_copy(update={"env": None})
    logged = replace(buffer, header=buffer.header.model_copy(update={"spec": spec}))
    policy = trained("ddpg", logged, 10, **SMALL).policy
    metrics, pairs = evaluated(policy, logged, fqe={"updates": 10})
    assert {"fqe_value", "fqe_td_error", "action_distance"} <= metrics.keys()
    assert not [name for name in (*metrics, *pairs) if "true" in name or "return" in name]


def test_an_environment_that_cannot_be_restored_is_measured_from_start_states():
    buffer = rollout("tests.envs:Forever-v0", 50)
    assert Evaluator(EvaluateSettings(), buffer, None).true_value_from == "start states"
    policy = Policy(Recipe(algorithm="ddpg", config=SMALL), buffer.header.spec)
    metrics, _ = evaluated(policy, buffer)
    assert metrics["true_value"] == pytest.approx(2 * metrics["return"], rel=0.02)


@pytest.mark.parametrize(
    "env",
    [
        *("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5", "Reacher-v5"),
        *("Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0"),
    ],
)
def test_restored_rows_repeat_their_steps(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = EnvSpec(id=env, kwargs={"max_episode_steps": 30})
    buffer, rows = rollout(spec, 90), np.arange(90)[::-1]
    rewards = values_from_rows(SimulatorPool(spec), always([0]), 0.0, buffer[rows], rows)
    np.testing.assert_allclose(rewards, buffer.reward[rows], rtol=1e-5, atol=1e-6)


def test_a_simulator_that_does_not_match_gives_no_true_value(buffer):
    rows, shifted = np.arange(5), replace(buffer, sim_state=buffer.sim_state + 0.5)
    with pytest.raises(UserError, match=r"row 0, its next_observation is off by 0\.\d+"):
        values_from_rows(SimulatorPool(EnvSpec(id=ENV)), always(TARGET), GAMMA, shifted[rows], rows)
    doubled = SimulatorPool(EnvSpec(id=ENV, kwargs={"reward_scale": 2.0}))
    with pytest.raises(UserError, match="its reward is off by"):
        values_from_rows(doubled, always(TARGET), GAMMA, buffer[rows], rows)
