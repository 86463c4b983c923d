"""Estimates from logs against closed-form answers."""

import numpy as np
import pandas as pd
import pytest

import offrl
from offrl.core.errors import UserError
from offrl.estimation import importance
from offrl.estimation.dynamics import Dynamics
from offrl.estimation.encoding import Encoding
from offrl.estimation.logs import Logs
from offrl.estimation.simulation import simulate
from offrl.pipeline.cli.estimate import estimate_files
from offrl.pipeline.config.params import FileDataset
from tests.helpers import rollout

GAMMA = 0.9
LEAVES = {"call": 0.25, "wait": 0.5}
COLUMNS = {"episode": "id", "step": "week", "observation": ["size", "plan"], "action": "offer"}


def subscribers(count=3000, cut_off=True):
    """Each pays 100 a week, less 20 for a call, which halves the chance of leaving."""
    rng, weeks = np.random.default_rng(0), []
    rows = pd.DataFrame({"id": np.arange(count), "plan": rng.choice(["basic", "plus"], count)})
    last_week = rng.integers(1, 8, count) if cut_off else np.full(count, 99)
    while len(rows):
        offer = pd.Series(rng.choice(list(LEAVES), len(rows)), rows.index)
        left = rng.random(len(rows)) < offer.map(LEAVES)
        week = rows.assign(week=len(weeks), size=rng.normal(5000, 900, len(rows)), offer=offer)
        weeks.append(week.assign(reward=100 - 20 * (offer == "call"), terminated=left))
        rows = rows[~left & (last_week[rows.index] >= len(weeks))]
    return pd.concat(weeks).assign(propensity=0.5)


def known(calls):
    """The value and the return of calling with this chance."""
    stays = calls * 0.75 + (1 - calls) * 0.5
    return np.array([(100 - 20 * calls) / (1 - gamma * stays) for gamma in (GAMMA, 1)])


def always(action):
    return lambda frame: np.full(len(frame), action)


@pytest.fixture(scope="module")
def data():
    return offrl.load_dataset(subscribers(), columns=COLUMNS)


@pytest.fixture(scope="module")
def table(data):
    honest = offrl.fit("dqn", data, updates=800, hidden=[16], gamma=GAMMA, tau=0.1)
    wild = offrl.fit("dqn", data, updates=10, hidden=[16], gamma=GAMMA)
    for weight in wild.agent.parameters():
        weight.data.fill_(3)
    policies = {"call": always("call"), "wait": always("wait"), "honest": honest, "wild": wild}
    return offrl.estimate(policies, data, gamma=GAMMA)


@pytest.mark.xdist_group("estimates")
@pytest.mark.parametrize(("name", "calls"), [("call", 1), ("wait", 0), ("logged", 0.5)])
def test_intervals_hold_the_truth_and_are_of_use(table, name, calls):
    for measure, truth in zip(("value", "return"), known(calls), strict=True):
        low, high = table.loc[name, [f"{measure}_low", f"{measure}_high"]]
        assert 0.7 * truth < low < truth < high < 1.3 * truth


@pytest.mark.xdist_group("estimates")
def test_each_estimator_and_the_verdicts(table):
    for estimator in ("model", "fqe", "sampling", "doubly_robust"):
        assert table.loc["wait", f"{estimator}_value"] == pytest.approx(known(0)[0], rel=0.08)
    assert table.loc[["call", "wait"], "verdict"].tolist() == ["better", "worse"]
    assert table.loc["call", "rank"] < table.loc["logged", "rank"] < table.loc["wait", "rank"]
    assert table.loc[["honest", "wild"], "critic"].tolist() == ["plausible", "impossible"]
    assert table.loc["call", "propensities"] == "logged"


def test_episodes_that_the_export_cut_off_do_not_lower_the_logged_result():
    data = offrl.load_dataset(subscribers(30_000), columns=COLUMNS)
    result = importance.logged_result(Logs(data, GAMMA, 0))
    np.testing.assert_allclose(result.mean, known(0.5), rtol=0.015)
    assert data.episode_returns().mean() < 0.85 * known(0.5)[1]


def test_importance_sampling_needs_the_right_propensities():
    logs = Logs(offrl.load_dataset(subscribers(30_000, False), columns=COLUMNS), GAMMA, 0)
    called = logs.buffer.reward == 80
    ratios = importance.running_ratios(logs, ~called, logs.buffer.propensity)
    np.testing.assert_allclose(importance.weighted_sampling(logs, ratios).mean, known(0), rtol=0.03)
    # With a critic that knows nothing, the doubly robust estimate is the same.
    nothing, rewards = np.zeros((len(ratios), 2)), np.tile(logs.buffer.reward[:, None], 2)
    robust = importance.doubly_robust(logs, ratios, nothing, rewards)
    np.testing.assert_allclose(robust.mean, known(0), rtol=0.03)
    assert importance.effective_size(logs, ratios) < 0.3 * 30_000


def test_one_step_logs_with_a_logger_that_favours_the_easy_cases():
    rng = np.random.default_rng(0)
    easy = rng.random(4000) < 0.5
    treated = rng.random(4000) < np.where(easy, 0.9, 0.1)
    reward = 10.0 * easy - treated + rng.normal(0, 1, 4000)
    assert reward[treated].mean() > reward.mean() + 3  # so treating looks good, and is not
    log = pd.DataFrame(
        {"obs_0": easy, "obs_1": rng.random(4000), "action": treated * 1, "reward": reward}
    )
    row = offrl.estimate(always(1), offrl.load_dataset(log, one_step=True)).loc["policy"]
    assert row["return_low"] < 4 < row["return_high"] < 4.5
    assert (row["verdict"], row["propensities"]) == ("worse", "fitted")


def test_an_unbroken_run_gives_a_cost_per_step_and_cannot_tell_beyond_its_data():
    rng, level, rows = np.random.default_rng(0), 500.0, []
    for _ in range(3000):
        flow = rng.uniform(200, 300)
        rows.append((level, flow, level / 100))
        level = 0.5 * level + flow + rng.normal(0, 5)
    log = pd.DataFrame(rows, columns=["level", "action", "cost"])
    data = offrl.load_dataset(log, columns={"observation": "level"})
    table = offrl.estimate({"low": always(230.0), "shut": always(0.0)}, data, gamma=GAMMA)
    assert table.loc[["low", "logged"], "return"].tolist() == pytest.approx([-4.6, -5], rel=0.01)
    assert table["verdict"].tolist() == ["better", "cannot tell", ""]
    assert table["rank"].tolist() == [1, 3, 2]


def test_a_small_log_says_so_on_the_command_line(tmp_path, capsys):
    subscribers(40).to_csv(source := tmp_path / "log.csv", index=False)
    data = offrl.load_dataset(source, columns=COLUMNS)
    offrl.fit("bc", data, updates=5, hidden=[8]).save(policy := tmp_path / "=new.safetensors")
    entry = FileDataset(kind="file", source=str(source), columns=COLUMNS)
    estimate_files(entry, [policy], 0.99, 0, tmp_path / "out.csv")
    assert "Keep the logging policy. The log is too small" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out.csv", index_col=0)
    assert table["rank"].to_dict() == {"'=new": 2, "logged": 1} and np.isnan(table["value"].iloc[0])


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"logged": always("call")}, "'logged' is the name of"),
        ({"rule": always("write")}, "rule: the action 'write' never occurs"),
        ({"rule": lambda frame: ["call"]}, "rule: it gave 1 actions"),
        ({}, "at least one"),
    ],
)
def test_a_policy_that_cannot_be_judged_is_named(data, policies, message):
    with pytest.raises(UserError, match=message):
        offrl.estimate(policies, data)


def test_rollouts_record_their_propensities():
    policy = offrl.fit("bc", rollout("CartPole-v1", 200), updates=5, hidden=[8])
    data = offrl.rollout(policy, 2000, random_action_prob=0.4)
    is_greedy = policy.act(data.observation) == data.action
    np.testing.assert_allclose(data.propensity, np.where(is_greedy, 0.8, 0.2))
    assert is_greedy.mean() == pytest.approx(0.8, abs=0.04)
    at_random = offrl.fit("random", data, updates=1)
    assert (offrl.rollout(at_random, 200).propensity == 0.5).all()


@pytest.mark.parametrize(
    ("effect", "verdicts"), [(0, {"no clear difference", "cannot tell"}), (2, {"better"})]
)
@pytest.mark.parametrize("as_features", [False, True])
def test_a_policy_that_learned_the_logs_luck_is_not_called_better(as_features, effect, verdicts):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs": rng.integers(200, size=8000), "action": rng.integers(5, size=8000)})
    log["reward"] = 5 + effect * (log["action"] == 3) + rng.normal(size=8000)
    best = log.pivot_table("reward", "obs", "action").to_numpy().argmax(1)
    assert log["reward"][log["action"] == best[log["obs"]]].mean() > 5.3  # whatever the effect
    settings = {"categories": "obs"} if as_features else {}
    data = offrl.load_dataset(
        log.assign(propensity=0.2, other=rng.random(8000)),
        one_step=True,
        columns={"observation": ["obs", "other"][: 1 + as_features]},
        **settings,
    )
    row = offrl.estimate(lambda frame: best[frame["obs"].astype(int)], data).loc["policy"]
    assert row["verdict"] in verdicts and row["return_low"] < 5 + effect < row["return_high"]


def test_a_state_that_is_only_a_category(caplog):
    rng = np.random.default_rng(0)
    action = rng.choice(["up", "down"], 3000)
    log = pd.DataFrame({"obs": np.roll(action, 1), "action": action})
    log["reward"] = 1.0 * (log["obs"] == "up")
    table = offrl.estimate(always("up"), offrl.load_dataset(log, one_step=False), gamma=GAMMA)
    assert table["return"].tolist() == pytest.approx([1, 0.5], abs=0.04)
    assert "eagerly" not in caplog.text


def test_a_time_limit_that_no_logged_episode_reaches_still_ends_the_return():
    data = rollout("CartPole-v1", 300)
    columns = {
        name: data.columns[name] for name in ("observation", "action", "reward", "terminated")
    }
    sources = data, offrl.load_dataset(columns, time_limit=200), offrl.load_dataset(columns)
    assert [Logs(source, GAMMA, 0).return_steps for source in sources] == [500, 200, 1000]


def test_a_policy_that_outlasts_every_logged_episode_is_played_to_the_limit_in_fewer():
    rng, sizes = np.random.default_rng(0), []
    quits = rng.integers(2, size=2000)
    columns = {"observation": rng.normal(size=(2000, 1)), "action": quits, "terminated": quits}
    data = offrl.load_dataset(columns | {"reward": 1 + quits}, time_limit=100)

    def staying(observations):
        sizes.append(len(observations))
        return np.zeros(len(observations), int)

    logs = Logs(data, GAMMA, 0)
    dynamics = Dynamics(logs, Encoding(data), updates=500)
    (played,) = simulate(logs, dynamics, [staying], effort=0.1, needs_values=False)
    assert played.figure.mean[1] == pytest.approx(100, rel=0.1)
    assert sizes[-100:] == [5 * 40] * 100 and sizes[0] > 5 * 200


def test_a_behaviors_experience_has_its_propensities():
    settings = {"warmup": 100, "random_action_prob": 0.4, "hidden": [8]}
    chances = offrl.behave("dqn", "CartPole-v1", 1100, **settings).experience.propensity
    assert (chances[:100] == 0.5).all() and set(chances[100:]) == set(np.float32([0.2, 0.8]))
    assert np.mean(chances[100:] > 0.5) == pytest.approx(0.8, abs=0.04)
