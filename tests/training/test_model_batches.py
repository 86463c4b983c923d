"""A model-based agent's rollouts, and that the model it learned in does not judge it."""

import numpy as np
import pandas as pd
import pytest
import torch

import offrl
from offrl.estimation.evidence import Estimators
from offrl.estimation.logs import Logs
from tests.helpers import trained


def test_a_policy_that_exploits_its_own_model_is_not_flattered():
    """A higher dose pays within the logged range. Beyond it, unseen, it kills."""
    rng, rows = np.random.default_rng(0), 3000
    dose, weight = rng.uniform(0, 3, rows), rng.normal(70, 10, rows)
    log = {"obs": weight, "action": dose, "reward": dose, "next_obs": weight, "terminated": True}
    data = offrl.load_dataset(pd.DataFrame(log), action_low=0, action_high=10)
    small = {"hidden": (16,), "batch_size": 64, "rollout_starts": 1000, "rollout_period": 100}
    run = trained("mopo", data, 600, actor_lr=3e-3, critic_lr=3e-3, real_share=0, **small)

    own = run.batches.rollouts.buffer[: run.batches.rollouts.visible]
    assert len(own) == 1000 and own.terminated.all()  # it has learned that each step ends
    assert own.reward.mean() > 1.5 * dose.mean() and run.policy.act(data.observation).mean() > 4
    assert offrl.estimate(run.policy, data).loc["policy", "verdict"] == "cannot tell"

    judging = Estimators(Logs(data, 0.99, 0)).dynamics.weights()
    assert not any(
        np.allclose(judging[name], x) for name, x in run.batches._dynamics.weights().items()
    )
    assert torch.equal(run.learner._draw()[1].terminated, torch.ones(64))


@pytest.mark.parametrize(("reward", "last"), [(1, 1), (-1, -10)])
def test_a_rollout_that_leaves_the_logged_range_ends_as_badly_as_the_log_allows(reward, last):
    """The logger steers back from the walls, so the log has no ends."""
    rng, rows = np.random.default_rng(0), 3000
    place, following = rng.uniform(-1, 1, (2, rows))
    log = {"obs": place, "action": following - place, "reward": reward, "next_obs": following}
    data = offrl.load_dataset(pd.DataFrame(log | {"terminated": False, "truncated": True}))
    small = {"hidden": (16,), "rollout_starts": 1000, "model_updates": 200}
    batches = trained("mobile", data, 1, gamma=0.9, **small).batches

    own = batches.rollouts.buffer[: batches.rollouts.visible]
    beyond = np.abs(own.next_observation[:, 0]) - 1
    assert (beyond > 0).sum() > 100 and own.terminated[beyond > 0].all()
    assert not own.terminated[beyond < -0.01].any()
    np.testing.assert_allclose(own.reward, np.where(own.terminated, last, reward), rtol=1e-5)
