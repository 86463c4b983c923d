"""Longer runs, warm starts and fine-tuning."""

import numpy as np
import pytest
import torch

import offrl
from offrl.core.errors import UserError
from offrl.policies.snapshots import decode, encode
from offrl.training.batches import returns_to_go
from offrl.training.offline import Training
from offrl.training.online import OnlineTraining
from offrl.training.settings import BehaviorPlan
from tests.estimation.test_estimate import COLUMNS, subscribers
from tests.helpers import (
    CONTINUOUS,
    UNEVEN,
    finish,
    make_plan,
    random_buffer,
    rollout,
    same_state,
    trained,
)

SMALL = {"hidden": (8,), "batch_size": 8}


@pytest.mark.parametrize(
    ("name", "settings", "header", "reason"),
    [
        ("td3_bc", {}, {}, None),
        ("cal_ql", {"n_step": 3}, {}, None),
        ("ddpg", {"prioritized": {"beta": 1}}, {}, None),
        ("ddpg", {"prioritized": True}, {}, "β rises"),
        ("ddpg", {}, {"grows_from": 10}, "buffer grows"),
        ("iql", {}, {}, "iql has a schedule"),
    ],
)
def test_going_on_is_exact_just_where_the_run_says_so(name, settings, header, reason):
    buffer, settings = random_buffer(CONTINUOUS, **header), SMALL | settings
    short, longer = (
        trained(name, buffer, 130, **settings),
        make_plan(name, 260, snapshots=3, **settings),
    )
    continued = finish(Training(longer, buffer, saved=decode(encode(short.save()))))
    assert same_state(continued.save(), finish(Training(longer, buffer)).save()) == (not reason)
    assert reason in short.why_length_matters() if reason else not short.why_length_matters()


def test_a_start_on_next_months_log_acts_as_its_source_did():
    old, new = subscribers(300), subscribers(200).query("plan == 'plus'").assign(size=7000.0)
    source = offrl.fit("dqn", offrl.load_dataset(old, columns=COLUMNS), updates=100, **SMALL)
    data = offrl.load_dataset(new, columns=COLUMNS)
    assert data.header.spec.observation.size < source.spec.observation.size
    still, moved = (
        offrl.fit("dqn", data, updates=50, lr=lr, start_from=source) for lr in (1e-12, 1e-2)
    )
    np.testing.assert_allclose(still.value(old), source.value(old), rtol=1e-5)
    assert not np.allclose(moved.value(old), source.value(old), rtol=1e-2)
    unknown = offrl.load_dataset(new.assign(plan="gold"), columns=COLUMNS)
    with pytest.raises(UserError, match=r"start_from: column 'plan'.*'gold' was never seen"):
        offrl.fit("dqn", unknown, start_from=source)


def test_a_start_that_does_not_fit_is_refused_by_name():
    data = random_buffer(CONTINUOUS)
    source = offrl.fit("td3_bc", data, updates=2, **SMALL)
    run = Training(make_plan("td3", 1, **SMALL), data, start=source)
    target = run.policy.agent.critics_target.network
    assert torch.equal(target.layers[0].weight, source.agent.critics.layers[0].weight)
    for name, settings, message in (
        ("td3", {"hidden": [9]}, r"hidden: is \[9\], but `start_from` has \[8\]"),
        ("ddpg", {}, "td3_bc has no `critic` like ddpg's"),
    ):
        with pytest.raises(UserError, match=message):
            offrl.fit(name, data, start_from=source, **settings)
    with pytest.raises(UserError, match=r"its observations are Box\(5\), and these are Box\(2\)"):
        offrl.behave("td3", "tests.envs:Forever-v0", 2000, start_from=source)


def test_fine_tuning_plays_its_policy_replays_half_and_resumes_exactly():
    data = rollout("tests.envs:Forever-v0", 1000)
    source = offrl.fit("td3_bc", data, updates=2, **SMALL)
    plan = BehaviorPlan(recipe=source.recipe, env=data.header.spec.env, steps=200, warmup=20)
    whole = OnlineTraining(plan, start=source, replay=data)
    while whole.update < 100:
        whole.advance()
    resumed = OnlineTraining(plan, saved=decode(encode(whole.save())), start=source, replay=data)
    assert same_state(finish(resumed).save(), finish(whole).save())
    own = whole.experience()
    np.testing.assert_allclose(own.action[:20], source.act(own.observation[:20]), atol=1e-4)
    assert (
        len(own) == 200 and (whole.learner._draw()[0] < 1000).tolist() == [True] * 4 + [False] * 4
    )


def test_returns_to_go_stop_at_a_termination_and_run_on_past_a_time_limit():
    buffer = random_buffer(UNEVEN, rows=20)
    buffer.reward[:] = 1
    expected = [*(2 - 0.5 ** np.arange(9, -1, -1)), *[2] * 10]
    np.testing.assert_allclose(returns_to_go(buffer, 0.5), expected)
    run = Training(make_plan("cal_ql", 1, gamma=0.5, hidden=(4,)), buffer)
    run.batches.set_visible(15)
    rows, batch = run.learner._draw()
    assert torch.equal(batch.extras["return_to_go"].isinf(), rows > 9)


@pytest.mark.parametrize("prioritized", [False, True])
def test_n_steps_stop_at_terminations_time_limits_and_the_last_visible_row(prioritized):
    buffer = random_buffer(CONTINUOUS, rows=40)
    buffer.reward[:], buffer.action[:] = np.arange(40), np.arange(40)[:, None]
    raw = {"normalize_rewards": False, "normalize_observations": False, "hidden": (4,)}
    plan = make_plan(
        "rebrac", 1, n_step=3, gamma=0.5, prioritized=prioritized, batch_size=500, **raw
    )
    run = Training(plan, buffer)
    run.batches.set_visible(25)
    rows, batch = run.learner._draw()
    assert len(set(rows.tolist())) == 25
    for index, row in enumerate(rows.tolist()):
        end = next(end for end in (9, 19, 24) if end >= row)
        last = min(row + 2, end)
        assert batch.reward[index] == sum(0.5 ** (r - row) * r for r in range(row, last + 1))
        assert 0.5 * (1 - batch.terminated[index]) == (last != 9) * 0.5 ** (last - row + 1)
        assert (batch.next_observation[index].numpy() == buffer.next_observation[last]).all()
        assert batch.extras["next_action"][index, 0] == min(last + 1, end)
