"""A company's export, from the file to a policy's decisions, with no preparation."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import offrl
from offrl.algorithms.registry import built_in_names, find_algorithm
from offrl.core.errors import UserError
from offrl.datasets.features import decode, labelled
from offrl.datasets.mixing import Mixed
from offrl.datasets.options import Selection
from offrl.datasets.parquet import buffer_bytes
from offrl.datasets.selection import Selected
from offrl.pipeline.cli.data import describe
from offrl.pipeline.cli.predict import predict
from offrl.pipeline.tracking.model import model_folder
from tests.datasets.helpers import assert_same_rows, counts

FEATURES = ["spend", "region", "member"]
COLUMNS = {
    "episode": "customer",
    "time": "when",
    "observation": FEATURES,
    "action": "offer",
    "cost": "cost_eur",
    "terminated": "left",
}
BEST = {"NA": "none", "north": "=gift", "south": "call"}


def export(customers=60, seed=0):
    """Newest first. An offer costs nothing only if it suits the customer's region."""
    rng, rows = np.random.default_rng(seed), customers * 5
    customer, week = np.divmod(np.arange(rows), 5)
    table = pd.DataFrame(
        {
            "customer": [f"{number:04}x" for number in customer],
            "when": pd.Timestamp("2025-01-06 09:30") + pd.to_timedelta(7 * week, "D"),
            "spend": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(5000, 900, rows).round(2)),
            "region": np.array(list(BEST))[customer % 3],
            "member": rng.random(rows) < 0.5,
            "offer": rng.choice(list(BEST.values()), rows),
            "left": week == 4,
            "propensity": 1 / 3,
        }
    )
    table["cost_eur"] = 250.0 * (table["offer"] != table["region"].map(BEST))
    return table.sort_values("when", ascending=False, kind="stable", ignore_index=True)


@pytest.fixture(scope="module")
def data():
    return offrl.load_dataset(export(), columns=COLUMNS)


@pytest.fixture(scope="module")
def policy(data):
    return offrl.fit("dqn", data, updates=500, hidden=[32], gamma=0.5)


def test_it_is_read_as_it_was_meant(data):
    table = export().sort_values(["customer", "when"], ignore_index=True)
    spec = data.header.spec
    assert counts(data) == (60, 300, 60) and spec.objective == "cost"
    pd.testing.assert_frame_equal(
        pd.DataFrame(decode(data.observation, spec.observation)), table[FEATURES], check_dtype=False
    )
    assert_array_equal(labelled(data.action, spec.action), table["offer"])
    assert_array_equal(data.reward, -table["cost_eur"])
    assert (data.propensity == np.float32(1 / 3)).all()
    assert spec.observation.features[0].fill == pytest.approx(table["spend"].mean())


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%d.%m.%Y %H:%M",
        "%d/%m/%y",
        "%m/%d/%Y %I:%M %p",
        "%b %d, %Y",
        "%d-%b-%Y",
        "%Y/%m/%d",
        "%Y%m%d",
        "%s",
    ],
)
def test_dates_in_the_usual_spellings(load, data, form):
    table = export().sample(frac=1, random_state=0)
    table["when"] = [when.to_pydatetime().strftime(form) for when in table["when"]]
    assert_same_rows(load(table, columns=COLUMNS), data)


def test_a_date_that_could_be_either_is_never_guessed(load):
    table = pd.DataFrame(
        {
            "date": ["01/02/2025", "02/01/2025", "03/01/2025"],
            "obs": [0.5, 1.5, 2.5],
            "action": 1,
            "reward": 1,
        }
    )
    with pytest.raises(UserError, match="'01/02/2025', day and month could be either way round"):
        load(table)
    assert load(table, day_first=False).observation.ravel().tolist() == [0.5, 1.5]
    assert load(table, day_first=True, one_step=False).observation[0] == 1.5


def test_other_spellings_of_labels_and_booleans(load, data):
    table = export()
    table.loc[::7, "region"] = " " + table["region"][::7].str.upper()
    table["member"] = table["member"].map({True: "Yes", False: "no"})
    assert_same_rows(load(table.to_csv(sep=";", decimal=",", na_rep="#N/A"), columns=COLUMNS), data)


def test_one_unbroken_run_is_cut_at_its_gaps_and_where_the_clock_goes_back(load):
    when = pd.date_range("2025-10-20", periods=1000, freq="15min", tz="Europe/Berlin")
    table = pd.DataFrame(
        {"timestamp": when, "obs": np.arange(1000) / 2, "action": np.sin(range(1000)), "cost": 1}
    )
    table = table.drop(range(100, 124))
    for log, gaps in (
        (table, 1),
        (table.assign(timestamp=table["timestamp"].dt.tz_localize(None)), 2),
    ):
        for name in ("log.csv", "log.parquet"):
            found = load(log[::-1], name)
            assert counts(found) == (1 + gaps, 975 - gaps, 0) and not len(found.episode_returns())
            assert (found.next_observation - found.observation == 0.5).all()
    assert counts(load(table, max_gap="1 day")) == (1, 975, 0)


def test_rows_that_stand_alone_are_one_step_episodes(load):
    table = export().sample(frac=1, random_state=0).drop(columns="when")
    columns = {role: COLUMNS[role] for role in ("observation", "action", "cost")}
    assert counts(load(table, columns=columns)) == (300, 300, 300)
    with pytest.raises(UserError, match=r"many rows share their time.*`episode`"):
        load(export(), columns=columns | {"time": "when"})


def test_every_bad_column_is_named_at_once(load):
    table = export().astype({"spend": object, "when": object})
    table.loc[3, "spend"], table.loc[5, "when"], table.loc[8, "cost_eur"] = "lots", "soon", np.nan
    with pytest.raises(UserError) as error:
        load(table, columns=COLUMNS)
    for fault in ("'spend', row 3", "`categories: [spend]`", "'when', row 5", "'cost_eur', row 8"):
        assert fault in str(error.value)


def test_a_policy_takes_the_logs_columns_in_any_order_and_gives_its_labels(policy, tmp_path):
    table = export(seed=1)
    best = table["region"].map(BEST)
    policy.save(tmp_path / "p.safetensors"), offrl.export_onnx(policy, tmp_path / "p.onnx")
    for loaded in map(offrl.load_policy, (tmp_path / "p.safetensors", tmp_path / "p.onnx")):
        assert_array_equal(loaded.act(table[table.columns[::-1]]), best)
        assert loaded.act(table.iloc[2]) == loaded.act(table.iloc[2].to_dict()) == best[2]
    assert_array_equal(policy.act(table[FEATURES].to_numpy()), best)
    assert_array_equal(policy.act(table.replace("NA", np.nan)), best)  # as pandas reads it
    assert (
        policy.value(table, best) > policy.value(table, best.shift(1, fill_value="call"))
    ).mean() > 0.9


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("the column 'spend' is missing", lambda t: t.drop(columns="spend")),
        ("'region', row 1: 'nort' was never seen.*'north'", lambda t: t.replace("north", "nort")),
        ("'member', row 0: is empty, and never was", lambda t: t.assign(member=None)),
    ],
)
def test_what_a_policy_cannot_know_is_refused(policy, message, change):
    with pytest.raises(UserError, match=message):
        policy.act(change(export()))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predict_keeps_the_rows_and_their_text(policy, tmp_path, suffix):
    policy.save(tmp_path / "p.safetensors")
    table = export(seed=1).assign(code="007", note='=1+1; "so"', change=-2.5)
    table.to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    predict(tmp_path / "p.safetensors", tmp_path / "in.csv", out := tmp_path / f"out.{suffix}")
    found = (
        pd.read_csv(out, sep=";", dtype=str, keep_default_na=False)
        if suffix == "csv"
        else pd.read_parquet(out)
    )
    quote = "'" * (suffix == "csv")  # which makes a spreadsheet show it and not run it
    assert_array_equal(found["offer"], table["region"].map(BEST).replace("=gift", f"{quote}=gift"))
    assert found.loc[0, ["code", "note", "change"]].tolist() == [
        "007",
        f'{quote}=1+1; "so"',
        "-2,5",
    ]
    assert list(found) == [*table.rename(columns={"offer": "logged_offer"}), "offer"]


DISCRETE_AGENTS = [
    name for name in built_in_names() if find_algorithm(name).actions != "continuous"
]


@pytest.mark.parametrize("name", DISCRETE_AGENTS)
def test_allowed_actions_bind_training_and_acting(name):
    """The big prize is allowed only in state 0, and everything leads to state 1."""
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=400)
    action = np.where(
        state, rng.choice(["small", "wait"], 400), rng.choice(["big", "small", "wait"], 400)
    )
    table = pd.DataFrame({"state": state, "next_state": 1, "action": action, "may_big": state == 0})
    table["reward"] = table["action"].map({"big": 100, "small": -1, "wait": -2})
    data = offrl.load_dataset(
        table, columns={"allowed": "may_*"}, jumps="ignore", done_means="truncated"
    )
    fields = find_algorithm(name).Config.model_fields
    settings = {k: v for k, v in {"hidden": [16], "tau": 0.1}.items() if k in fields}
    policy = offrl.fit(name, data, updates=1500, gamma=0.5, normalize_rewards=False, **settings)
    assert "big" not in policy.act(np.ones(50, int))
    if policy.agent.estimates:
        assert policy.value([1], ["small"])[0] == pytest.approx(-2, abs=0.3)


@pytest.mark.parametrize("allowed", [{"call": "opt_in"}, "can_call", "choices"])
def test_allowed_actions_that_vary_by_row_are_part_of_a_policys_input(allowed, tmp_path):
    table = export()
    table["opt_in"] = table["can_call"] = (table["offer"] == "call") | (table.index % 2 == 0)
    table["choices"] = np.where(table["opt_in"], "none; call; =gift", "=gift;none")
    policy = offrl.fit(
        "dqn",
        offrl.load_dataset(table, columns=COLUMNS | {"allowed": allowed}),
        updates=500,
        hidden=[32],
        gamma=0.5,
    )
    offrl.export_onnx(policy, tmp_path / "p.onnx")
    for acting in (policy, offrl.load_policy(tmp_path / "p.onnx")):
        assert_array_equal(
            acting.act(table) == "call", (table["region"] == "south") & table["opt_in"]
        )
    with pytest.raises(UserError, match="call was not allowed there"):
        offrl.load_dataset(
            table.assign(opt_in=False), columns=COLUMNS | {"allowed": {"call": "opt_in"}}
        )


def test_several_action_columns_and_prices(tmp_path):
    table = export().assign(price=lambda t: np.where(t["member"], 4999, 999))
    for action in (["region", "price"], ["price"]):
        data = offrl.load_dataset(table, columns=COLUMNS | {"action": action})
        policy = offrl.fit("bc", data, updates=300, hidden=[32])
        assert_array_equal(pd.DataFrame(policy.act(table), columns=action), table[action])
    offrl.export_onnx(policy, tmp_path / "p.onnx")
    (raw,) = offrl.load_policy(tmp_path / "p.onnx").session.run(
        None, {"observation": data.observation}
    )
    assert set(raw) == {999, 4999}


def test_logs_with_other_categories_mix_and_share_policies(data, policy):
    table = (
        export(seed=1)
        .query("region != 'NA' and offer != '=gift' and spend > 0")
        .drop(columns="when")
    )
    other = offrl.load_dataset(
        table,
        columns={"observation": FEATURES[::-1], "action": "offer", "cost": "cost_eur"},
        one_step=True,
    )
    mixed = Selected(Mixed([other, data]), Selection()).load()
    spec = mixed.header.spec
    regions = decode(mixed.observation, spec.observation)["region"]
    assert_array_equal(regions[: len(table)], table["region"])
    assert_array_equal(
        labelled(mixed.action, spec.action) == pd.Series(regions).map(BEST), mixed.reward == 0
    )
    assert_array_equal(
        labelled(policy.acting_in(spec)(mixed.observation), spec.action),
        pd.Series(regions).map(BEST),
    )


def test_inspect_names_each_feature_and_action(data, tmp_path, capsys):
    (tmp_path / "data.parquet").write_bytes(buffer_bytes(data))
    describe(tmp_path / "data.parquet")
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    table = export()
    assert (
        f"{table['spend'].isna().mean():.1%}" in lines["spend"] and "north 33%" in lines["region"]
    )
    assert f"{(table['offer'] == 'call').sum()} rows" in lines["call"]


@pytest.mark.parametrize("spelling", ["({})", "{}-"])
def test_negatives_as_accountants_write_them(tmp_path, spelling):
    table = export().assign(cost_eur=lambda rows: rows["cost_eur"] - 0.5)
    written = [spelling.format(-cost) if cost < 0 else str(cost) for cost in table["cost_eur"]]
    table.assign(cost_eur=written).to_csv(tmp_path / "log.csv", index=False)
    found = offrl.load_dataset(tmp_path / "log.csv", columns=COLUMNS)
    assert_array_equal(found.reward, offrl.load_dataset(table, columns=COLUMNS).reward)


def test_a_few_numbers_with_their_unit_are_not_categories():
    table = export().assign(spend=lambda rows: np.where(rows["member"], "0.1 kWh", "0.3 kWh"))
    with pytest.raises(UserError, match=r"'spend'.* kWh' is not a number"):
        offrl.load_dataset(table, columns=COLUMNS)


def test_the_mlflow_model_takes_the_logs_columns_in_any_order(policy, tmp_path):
    policy.save(tmp_path / "policy.safetensors")
    shutil.copytree(model_folder(tmp_path / "policy.safetensors"), tmp_path / "model")
    export().iloc[:, ::-1].to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import mlflow, pandas\n"
        "print(*mlflow.pyfunc.load_model('model').predict(pandas.read_csv('rows.csv')))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == export()["region"].map(BEST).tolist()
