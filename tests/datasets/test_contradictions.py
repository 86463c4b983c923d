"""A reading that the data contradicts stops, and the setting that its message names settles it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from offrl.core.errors import UserError
from tests.datasets.helpers import arrays, counts
from tests.helpers import rollout


def columns_of(env, steps, with_next=True, seed=0):
    data = rollout(env, steps, seed=seed)
    data = replace(data[: data.episode_starts()[-1]], sim_state=None, propensity=None)
    return {k: v.copy() for k, v in data.columns.items() if with_next or k != "next_observation"}


@pytest.mark.parametrize("with_next", [True, False])
def test_reversed_rows(load, with_next):
    log = columns_of("Hopper-v5", 400, with_next)
    backwards = {name: column[::-1] for name, column in log.items()}
    with pytest.raises(UserError, match=r"backwards.*`reverse: true`"):
        load(backwards)
    assert_array_equal(load(backwards, reverse=True).observation, log["observation"])


def test_shuffled_transitions(load):
    log = columns_of("Hopper-v5", 400)
    order = np.random.default_rng(0).permutation(len(log["reward"]))
    shuffled = {name: column[order] for name, column in log.items()}
    with pytest.raises(UserError, match=r"do not follow from one another.*`jumps: cut`"):
        load(shuffled)
    found = load(shuffled, jumps="cut")
    assert_array_equal(found.next_observation, shuffled["next_observation"])
    assert len(found.episode_returns()) <= 2  # an end may follow an end by chance


@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize(
    ("env", "flag"),
    [("Hopper-v5", "terminated"), ("CartPole-v1", "terminated"), ("HalfCheetah-v5", "truncated")],
)
def test_a_reset_that_nothing_flags(load, env, flag, with_next):
    log = columns_of(env, 6500 if "Half" in env else 1500, with_next)
    whole = counts(load(log))[0]
    log[flag][row := np.flatnonzero(log[flag])[2]] = False
    with pytest.raises(UserError, match=rf"jump after row {row},.*`jumps: cut`"):
        load(log)
    assert counts(load(log, jumps="cut"))[0] == whole == counts(load(log, jumps="ignore"))[0] + 1


def test_episodes_of_one_length_with_no_marks_are_not_one_run(load):
    log = columns_of("Pendulum-v1", 4100, with_next=False)
    unmarked = {name: log[name] for name in ("observation", "action", "reward")}
    with pytest.raises(UserError, match="jump after row 199"):
        load(unmarked)
    assert counts(load(unmarked, time_limit=200)) == (20, 20 * 199, 0)


@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize(
    "env", ["Hopper-v5", "Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1"]
)
def test_ordinary_noisy_data_passes(load, env, with_next):
    log, rng = columns_of(env, 3000, with_next, seed=1), np.random.default_rng(0)
    ends = (log["terminated"] | log["truncated"]).sum()
    assert counts(load(log))[0] == ends
    for name in ("observation", "next_observation")[: 1 + with_next]:
        if log[name].ndim == 2:  # each reading has its own noise
            log[name] += rng.normal(0, 0.05 * log["observation"].std(0), log[name].shape)
    assert counts(load(log))[0] == ends


def test_every_episode_one_step_long(load):
    table = pd.DataFrame(
        {"obs": np.arange(8) / 2, "action": 0.5, "reward": 1, "terminated": np.arange(8) % 4 == 3}
    )
    with pytest.raises(UserError, match=r"by 'step', every episode is one step.*step: null"):
        load(table.assign(step=1))
    assert counts(load(table.assign(step=1), columns={"step": None})) == (2, 8, 2)
    assert counts(load(table.assign(step=1), one_step=True)) == (8, 8, 8)
    with pytest.raises(UserError, match="every episode is one step"):
        load(table.assign(next_obs=table["obs"] + 0.5, terminated=True))


def test_terminations_at_the_time_limit(load):
    log = columns_of("Pendulum-v1", 700)
    log["terminated"] = log.pop("truncated")
    with pytest.raises(UserError, match=r"time limit of 200 .* `done_means: truncated`"):
        load(log, env="Pendulum-v1")
    assert counts(load(log, env="Pendulum-v1", done_means="truncated")) == (3, 600, 0)
    assert counts(load(log, env="Pendulum-v1", done_means="terminated")) == (3, 600, 3)


def test_padding(load):
    log = columns_of("Hopper-v5", 200)
    padded = {name: np.concatenate([c, np.zeros_like(c[:30])]) for name, c in log.items()}
    with pytest.raises(UserError, match=r"30 rows hold nothing but zeros.*`padding: drop`"):
        load(padded)
    assert_array_equal(load(padded, padding="drop").reward, log["reward"])


def test_a_flag_on_every_row_of_the_episodes_that_end_so(load):
    table = pd.DataFrame(
        {"episode": np.arange(12) // 3, "obs": np.arange(12) / 2, "action": 0.5, "reward": 1}
    )
    table["terminated"] = table["episode"] % 2
    with pytest.raises(UserError, match="`repeated_flags: last`"):
        load(table)
    assert counts(load(table, repeated_flags="last")) == (4, 10, 2)


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ("done_means is terminated, but", {"done_means": "terminated"}),
        ("over the time limit of 50", {"time_limit": 50}),
        ("decimal: it cannot apply", {"decimal": ","}),
        ("max_gap: it cannot apply", {"max_gap": 3}),
        ("discrete_actions: it cannot apply", {"env": "Pendulum-v1", "discrete_actions": 3}),
        ("action_high: it cannot apply", {"env": "Pendulum-v1", "action_high": 5}),
        ("env_kwargs is set, but", {"env_kwargs": {"g": 1}}),
        ("propensity: it needs discrete actions", {"columns": {"propensity": "terminated"}}),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(load, message, settings):
    with pytest.raises(UserError, match=message):
        load(columns_of("Pendulum-v1", 500), **settings)


def test_returns_count_a_dropped_last_row_and_no_episode_that_the_export_cut(load):
    lengths = {"a": 4, "b": 2, "c": 3, "d": 6}
    rows = [
        (k, t / 2, 0.5, 10.0 * (t == n - 1), k < "c" and t == n - 1)
        for k, n in lengths.items()
        for t in range(n)
    ]
    table = pd.DataFrame(rows, columns=["episode", "obs", "action", "reward", "terminated"])
    assert load(table).episode_returns().tolist() == [10, 10]
    assert_allclose(load(table, time_limit=6).episode_returns(), [10, 10, 10])


def test_whole_number_actions_are_those_that_occur(load):
    found = load(arrays(actions=[999, 4999, 1999] * 2, terminals=[0, 0, 1] * 2))
    assert found.header.spec.action.labels == ((999,), (1999,), (4999,))
    assert found.action.tolist() == [0, 2, 1] * 2


@pytest.mark.parametrize(("effect", "episodes"), [(1, 1), (0, 1000)])
def test_a_state_that_follows_only_from_the_action_is_still_one_run(load, effect, episodes):
    action, noise = np.random.default_rng(0).normal(size=(2, 1000, 2))
    seen = effect * np.roll(action, 1, axis=0) + 0.2 * noise
    assert (
        counts(load({"observation": seen, "action": action, "reward": seen[:, 0]}))[0] == episodes
    )
