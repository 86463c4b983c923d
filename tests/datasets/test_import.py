"""Other projects' formats, tables as people save them, and faults that similar tools have had."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_array_equal

from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec
from offrl.datasets import parquet as buffers
from offrl.datasets import selection
from offrl.datasets.mixing import Mixed
from offrl.datasets.options import Selection
from offrl.datasets.parquet import buffer_bytes, read_buffer, read_sim_states
from offrl.datasets.selection import Selected
from offrl.pipeline.cli.data import describe, import_file
from offrl.pipeline.cli.export import export_buffer
from offrl.simulators.restoring import NOT_RESTORABLE
from tests.datasets.helpers import arrays, assert_same_rows, counts
from tests.helpers import evaluated, rollout, trained

FILES = Path(__file__).parents[1] / "files"
CLEAN = """\
episode,step,obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated,truncated
0,0,0.5,1,0.25,1.5,1.5,2,false,false
0,1,1.5,2,-0.75,2,2.5,3,true,false
1,0,10.5,11,0.5,3,11.5,12,false,false
1,1,11.5,12,1,4,12.5,13,false,false
1,2,12.5,13,0,1234.5,13.5,14,false,true
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def save_selection(path, source, **selection):
    Selected(source, Selection(**selection)).save(path)


def test_a_clean_table(load):
    buffer = load(CLEAN)
    assert buffer.observation.tolist() == [[0.5, 1], [1.5, 2], [10.5, 11], [11.5, 12], [12.5, 13]]
    assert_array_equal(buffer.next_observation, buffer.observation + 1)
    assert buffer.action.ravel().tolist() == [0.25, -0.75, 0.5, 1, 0]
    assert buffer.episode_returns().tolist() == [3.5, 1241.5]
    assert buffer.terminated.tolist() == [0, 1, 0, 0, 0] and buffer.truncated.tolist() == [
        0,
        0,
        0,
        0,
        1,
    ]
    assert (buffer.header.spec.action.low, buffer.header.spec.action.high) == ((-0.75,), (1,))


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "semicolons and decimal commas": GERMAN,
    "thousands": GERMAN.replace("1234,5", "1.234,5"),
    "French thousands": GERMAN.replace("1234,5", "1\u202f234,5"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.upper(),
    "flags": CLEAN.replace("true", "1").replace("false", "False"),
    "empty rows": HEADER + "\n" + ",,,,,,,,,\n".join(ROWS) + "\n  \n",
    "title": "Robot log, March\n\n" + CLEAN,
    "interleaved": HEADER + "".join(ROWS[i] for i in (2, 0, 3, 1, 4)),
    "reversed": HEADER + "".join(ROWS[::-1]),
    "named episodes": CLEAN.replace("\n0,", "\nrun b,").replace("\n1,", "\nrun a,"),
    "other names": CLEAN.replace("next_obs_", "Next State ")
    .replace("obs_", "state")
    .replace("terminated,truncated", "terminals,timeouts"),
    "index and notes": "".join(
        f"{i or ''},{line[:-1]},note\n" for i, line in enumerate([HEADER, *ROWS])
    ),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it(load, text):
    assert_same_rows(load(text), load(CLEAN))


def test_list_columns_and_a_mapping(load, tmp_path):
    clean = load(CLEAN)
    table = pd.DataFrame({name: list(column) for name, column in clean.columns.items()})
    table["pickled"] = b"\x80\x04"
    table.to_parquet(tmp_path / "lists.parquet")
    assert_same_rows(load(tmp_path / "lists.parquet"), clean)
    assert_same_rows(load(table.to_csv()), clean)
    renamed = CLEAN.replace(",obs_", ",joint").replace("reward", "profit")
    for joints in ("joint", "joint*", ["joint0", "joint1"]):
        assert_same_rows(load(renamed, columns={"observation": joints, "reward": "profit"}), clean)
    with pytest.raises(UserError, match=r"column 'pickled', row 0: .* never loaded"):
        load(tmp_path / "lists.parquet", columns={"reward": "pickled"})


REFUSED = {
    r"column 'reward', row 2 \(line 4\): is empty": CLEAN.replace(",3,11.5", ",,11.5"),
    r"column 'obs_1', row 3 \(line 5\): inf": CLEAN.replace("1,1,11.5,12", "1,1,11.5,1e39"),
    r"column 'action', row 1 \(line 3\): 'left' is not a number": CLEAN.replace("-0.75", "left"),
    r"column 'terminated', row 1 .*: 2 is neither": CLEAN.replace("true,false", "2,false"),
    "line 6 has 7 cells .* cut off": CLEAN[:-16],
    "line 2 has 11 cells": CLEAN.replace("0.25", "0,25"),
    "'1,500' may have a decimal comma": "obs;action;reward;terminated\n1;1;1,500;1\n",
    "no action column among": CLEAN.replace("action", "move"),
    "its header is missing": "".join(ROWS).replace("false", "0").replace("true", "1"),
    "both 'state' and 'obs_0' could be": CLEAN.replace("step", "state"),
    "repeat or skip a number": CLEAN.replace(",obs_1", ",obs_2"),
    "this episode has this step twice": CLEAN + ROWS[0],
    r"column 'episode', row 1 .* is empty": CLEAN.replace("\n0,1", "\n,1"),
    r"row 1 \(line 3\): has 1 values where .* 2": 'obs,action,reward\n"[1, 2]",0,0\n[3],0,0\n',
    "steps are missing": "episode,step,obs,action,reward,terminal\n"
    + "".join(f"0,{s},0.5,0,0,0\n" for s in (0, 1, 2, 4)),
    "no rows": HEADER,
    "is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_table_is_refused_by_place(load, message):
    with pytest.raises(UserError, match=f"log.csv: .*{message}"):
        load(REFUSED[message])


def test_a_lone_done_column_is_never_guessed(load):
    log = arrays(5, done=[0, 0, 1, 0, 1])
    log["next_observations"] = log["observations"] + 2
    with pytest.raises(UserError, match="'done' does not say whether an episode failed"):
        load(log)
    assert load(log, time_limit=3).terminated.tolist() == [0, 0, 0, 0, 1]
    assert counts(load(log, done_means="terminated")) == (2, 5, 2)
    assert counts(load(log, done_means="truncated")) == (2, 5, 0)
    with pytest.raises(UserError, match="3 steps, over the time limit of 2"):
        load(log, time_limit=2)
    real = rollout("CartPole-v1", 200)
    columns = {k: v for k, v in real.columns.items() if k not in ("terminated", "truncated")}
    columns["done"] = real.terminated
    assert_same_rows(load(columns, env="CartPole-v1"), real)


def test_one_step_episodes(load):
    assert counts(load(arrays(4, terminals=[1, 1, 0, 1]))) == (3, 4, 3)


def test_a_next_observation_never_comes_from_the_next_episode(load):
    buffer = load(arrays(terminals=[0, 1, 0, 0, 0, 1], timeouts=[0, 0, 0, 0, 1, 0]))
    assert buffer.observation[:, 0].tolist() == [0, 2, 4, 6, 10]
    assert buffer.next_observation[:, 0].tolist() == [2, 2, 6, 8, 10]
    assert buffer.truncated.tolist() == [0, 0, 0, 1, 0]
    assert buffer.header.provenance["rows_dropped_without_next_observation"] == 1


@pytest.mark.parametrize(("shift", "word"), [(1, "later"), (-1, "earlier")])
@pytest.mark.parametrize("with_next", [True, False])
def test_end_flags_one_row_off_are_found(load, shift, word, with_next):
    real = rollout("Hopper-v5", 300)
    columns = {k: v for k, v in real.columns.items() if with_next or k != "next_observation"}
    assert load(columns).terminated.sum() == real.terminated.sum()
    with pytest.raises(UserError, match=rf"continuity breaks after row \d+, .* one row {word}"):
        load(columns | {"terminated": np.roll(real.terminated, shift)})


def test_a_part_episode_is_truncated_and_stays_out_of_returns(load):
    log = arrays(5, terminals=[0, 0, 1, 0, 0], timeouts=[0] * 5)
    buffer = load(log | {"next_observations": log["observations"] + 2})
    assert buffer.truncated[-1] and buffer.episode_returns().tolist() == [3]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("name", ["log.hdf5", "log.npz"])
def test_values_that_are_not_finite_are_refused(load, value, name):
    log = arrays(terminals=[0] * 5 + [1])
    log["observations"][4, 1] = value
    with pytest.raises(UserError, match=r"column 'observations\[1\]', row 4"):
        load(log, name)


def test_shapes(load):
    flags = np.array([0] * 5 + [1])
    assert counts(load(arrays(terminals=flags[:, None], rewards=np.ones((6, 1))))) == (1, 6, 1)
    for message, change in {
        r"'rewards' is shaped \(6, 5\)": {"rewards": np.ones((6, 5))},
        "'actions' has 5 rows": {"actions": np.ones(5)},
        "'observations' holds images": {"observations": np.ones((6, 8, 8, 3), np.uint8)},
        "'actions' holds pickled": {"actions": np.array([[1], [1, 2]] * 3, object)},
    }.items():
        with pytest.raises(UserError, match=message):
            load(arrays(terminals=flags) | change)
    assert len(load(arrays(terminals=flags, infos=np.array([{}] * 6)))) == 6


def test_data_must_fit_its_environment(load):
    real = rollout("Pendulum-v1", 10).columns
    real["action"][7] = 2.5
    with pytest.raises(
        UserError, match=r"column 'action', row 7: 2.5 is outside the action bounds"
    ):
        load(real, env="Pendulum-v1")
    with pytest.raises(UserError, match=r"3 values, which does not fit Box\(11\)"):
        load(real, env="Hopper-v5")


@pytest.mark.parametrize("name", ["log.hdf5", "log.npz", "log.parquet"])
def test_a_cut_off_file_is_refused(load, tmp_path, name):
    path = tmp_path / name
    if name.endswith("parquet"):
        path.write_bytes(buffer_bytes(load(CLEAN)))
    else:
        load(arrays(terminals=[1] * 6), name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match=f"{name}: .*cut off"):
        load(path)


def test_data_too_large_for_memory_is_refused_from_its_header(load, tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name in ("observations", "actions", "rewards", "terminals"):
            file.create_dataset(name, (10**12, 1), "f4", chunks=(1000, 1))
    with pytest.raises(UserError, match="GB of memory"):
        load(tmp_path / "huge.hdf5")


def test_d4rl_states_give_true_values_unless_they_disagree(load):
    real = rollout("Hopper-v5", 100)
    log = {
        **{f"{name}s": real.columns[name] for name in ("observation", "action", "reward")},
        **{"terminals": real.terminated, "timeouts": real.truncated},
        **{"infos/qpos": real.sim_state[:, 1:7], "infos/qvel": real.sim_state[:, 7:13]},
    }
    buffer = load(log, "log.hdf5", env="Hopper-v5")
    policy = trained("ddpg", buffer, 1, hidden=(4,)).policy
    exact = evaluated(policy, real[: len(buffer)], value_pairs=100)[0]["true_value"]
    assert evaluated(policy, buffer, value_pairs=100)[0]["true_value"] == pytest.approx(
        exact, rel=1e-3
    )
    assert NOT_RESTORABLE not in buffer.header.provenance
    shifted = log | {"infos/qpos": np.roll(log["infos/qpos"], 1, axis=0)}
    assert (
        "is off by" in load(shifted, "log.hdf5", env="Hopper-v5").header.provenance[NOT_RESTORABLE]
    )


def test_the_bcq_authors_files(load, tmp_path):
    real = rollout("Pendulum-v1", 600)
    columns = {
        "state": real.observation,
        "next_state": real.next_observation,
        "action": real.action,
    }
    columns |= {"reward": real.reward[:, None], "not_done": np.ones((600, 1)), "ptr": np.array(0)}
    (folder := tmp_path / "buffers").mkdir()
    for name, column in columns.items():
        np.save(folder / f"Robust_Pendulum_0_{name}.npy", column)
    assert_same_rows(load(folder, env="Pendulum-v1"), replace(real, sim_state=None))


def test_files_written_by_d3rlpy(load):
    plain, parts = (load(FILES / f"d3rlpy_2{kind}.h5") for kind in ("", "_tuple_discrete"))
    for buffer in (plain, parts):
        assert buffer.reward.tolist() == [0, 1, 2, 3, 4, 5, 7, 8]
        assert buffer.next_observation[:, 1].tolist() == [3, 5, 5, 9, 11, 13, 17, 17]
        assert counts(buffer) == (3, 8, 2)
    assert (str(plain.header.spec.action), str(parts.header.spec.action)) == (
        "Box(1)",
        "Discrete(3)",
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(
    "env", ["tests.envs:WithDict-v0", "CartPole-v1", "FrozenLake-v1", "Blackjack-v1"]
)
def test_files_written_by_minari(load, tmp_path, monkeypatch, storage, env):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    world = gym.make(env)
    world.action_space.seed(0)
    space, episodes, seen = world.observation_space, [], []
    for seed in range(4):
        observations, steps = [world.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *outcome, _ = world.step(action := world.action_space.sample())
            observations.append(observation)
            steps.append((action, *outcome))
        stacked = concatenate(space, observations, create_empty_array(space, len(observations)))
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=stacked, **columns))
        seen += [o if "Frozen" in env else gym.spaces.flatten(space, o) for o in observations[:-1]]
    minari.create_dataset_from_buffers("made-v0", episodes, world, data_format=storage)
    buffer = load(tmp_path / "made-v0")
    assert buffer.header.spec.env.id == env.rpartition(":")[2]
    assert_array_equal(buffer.observation, seen)
    assert_array_equal(load(tmp_path / "made-v0", env=None).observation, seen)


@pytest.mark.parametrize("env", ["tests.envs:WithDict-v0", "CartPole-v1", "Hopper-v5"])
def test_minari_loads_an_exported_buffer(load, tmp_path, monkeypatch, env):
    real = replace(rollout(env, 60), sim_state=None)
    (tmp_path / "real.parquet").write_bytes(buffer_bytes(real))
    export_buffer(tmp_path / "real.parquet", tmp_path / "sets" / "mine-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    dataset = minari.load_dataset("mine-v0")
    assert (dataset.total_episodes, dataset.total_steps) == counts(real)[:2]
    assert_same_rows(load(tmp_path / "sets" / "mine-v0", env=env), real)


def test_a_minari_episode_without_its_last_observation(load, tmp_path):
    (tmp_path / "real.parquet").write_bytes(buffer_bytes(real := rollout("Pendulum-v1", 400)))
    export_buffer(tmp_path / "real.parquet", tmp_path / "mine-v0")
    with h5py.File(tmp_path / "mine-v0/data/main_data.hdf5", "a") as file:
        file["episode_0/observations"] = file.pop("episode_0/observations")[:-1]
    buffer = load(tmp_path / "mine-v0")
    assert_array_equal(buffer.next_observation, np.delete(real.next_observation, 199, axis=0))
    assert buffer.truncated[198] and counts(buffer) == (2, 399, 0)
    np.testing.assert_allclose(buffer.episode_returns(), real.episode_returns())


def test_dict_columns_are_flattened_in_the_environments_order(load):
    real = rollout("tests.envs:WithDict-v0", 10)
    assert real.header.spec.observation.parts == (("z", 2), ("a/side", 2))
    log = {k: v for k, v in real.columns.items() if "observation" not in k}
    for name in ("observation", "next_observation"):
        log |= {
            f"{name}s/a/side": real.columns[name][:, 3],
            f"{name}s/z": real.columns[name][:, :2],
        }
    assert_same_rows(load(log, "log.hdf5", env="tests.envs:WithDict-v0"), real)


def test_the_buffer_format(load, tmp_path, monkeypatch):
    for module in (buffers, selection):
        monkeypatch.setattr(module, "ROW_GROUP", 7)
    real, path = rollout("Hopper-v5", 100), tmp_path / "real.parquet"
    save_selection(path, real)
    assert_same_rows(load(path), real)
    assert load(path).header.cut_rows == real.header.cut_rows == (99,)
    assert_array_equal(
        read_sim_states(path, np.array([99, 3, 3, 50])), real.sim_state[[99, 3, 3, 50]]
    )
    table = pd.read_parquet(path)
    assert_array_equal(table["episode"], np.cumsum(real.ends) - real.ends)
    assert_array_equal(table["step"], table.groupby("episode").cumcount())
    assert_array_equal(np.stack(table["observation"]), real.observation)
    assert pq.read_schema(path).field("action").type == pa.list_(pa.float32(), 3)
    monkeypatch.setattr(buffers, "FORMAT", 0)
    with pytest.raises(UserError, match="format 2; upgrade"):
        read_buffer(path)


def test_import_keeps_the_sources_environment_unless_told_otherwise(tmp_path):
    env = EnvSpec(id="Pendulum-v1", kwargs={"g": 5.0})
    (source := tmp_path / "theirs.parquet").write_bytes(buffer_bytes(rollout(env, 5)))
    for named, expected in ((None, env), ("Pendulum-v1", env), ("none", None)):
        import_file(source, tmp_path / "mine.parquet", {"env": named}, [], [])
        assert read_buffer(tmp_path / "mine.parquet").header.spec.env == expected


def test_first_rows_a_fraction_and_a_mixture(tmp_path):
    real, path = rollout("tests.envs:Restorable-v0", 100), tmp_path / "part.parquet"
    save_selection(path, real, rows=12)
    first = read_buffer(path)
    assert counts(first) == (3, 12, 0) and len(first.episode_returns()) == 2
    save_selection(path, real, fraction=0.25)
    quarter = read_buffer(path)
    assert len(quarter) == 25 and set(quarter.episode_returns()) < set(real.episode_returns())
    save_selection(path, Mixed([first, real]))
    mixed = read_buffer(path, sim_state=True)
    assert_array_equal(mixed.reward, np.append(first.reward, real.reward))
    assert len(mixed.episode_returns()) == 22 and mixed.sim_state is None
    with pytest.raises(UserError, match="only data of one problem"):
        Mixed([real, rollout("CartPole-v1", 5)])
    with pytest.raises(UserError, match="there are only 100"):
        save_selection(path, real, rows=101)


def test_the_commands(tmp_path, capsys):
    (source := tmp_path / "log.csv").write_text(broken := CLEAN.replace("11.5,12,f", "99,12,f"))
    import_file(
        source,
        out := tmp_path / "log.parquet",
        {},
        ["reward=step"],
        ["action_high=5", "jumps=ignore"],
    )
    assert read_buffer(out).reward.tolist() == [0, 1, 0, 1, 2]
    assert read_buffer(out).header.spec.action.high == (5,) and source.read_text() == broken
    describe(out)
    printed = capsys.readouterr().out
    assert "reward column: step" in printed and "left out: reward" in printed
    assert "2: 1 terminated, 1 truncated" in printed and "first at row 2" in printed
    with pytest.raises(UserError, match="would change the source"):
        import_file(out, out, {}, [], [])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("agilerl/pendulum_v1.1.0.h5", {}, (500, 99_000, 0)),
        ("agilerl/pendulum_v1.1.0.h5", {"env": "Pendulum-v1"}, (500, 99_000, 0)),
        ("agilerl/cartpole_v1.1.0.h5", {}, (1582, 99_732, 1448)),
        ("agilerl/minari/D4RL/door/human-v2", {}, (25, 6729, 0)),
        ("stable-baselines/expert_pendulum.npz", {"env": "Pendulum-v1"}, (100, 19_900, 0)),
        ("stable-baselines/expert_pendulum.npz", {"done_means": "truncated"}, (100, 19_900, 0)),
        (
            "coach/acrobot_dataset.csv",
            {"env": "Acrobot-v1", "columns": {"observation": "state_feature"}},
            (30, 9804, 17),
        ),
        ("lerobot/episode_000000.parquet", {}, (1, 478, 0)),
        (
            "open-bandit/men.csv",
            {"columns": {"observation": "user_feature", "action": "item_id", "reward": "click"}},
            (10_000, 10_000, 10_000),
        ),
        ("../estimation/hopper/mixed.npz", {}, (426, 100_244, 402)),
        ("../estimation/halfcheetah/mixed.npz", {}, (100, 99_900, 0)),
        ("../hopper-medium/hopper-medium.hdf5", {"env": "Hopper-v5"}, (280, 100_056, 280)),
    ],
)
def test_public_data(load, shared, name, options, expected):
    buffer = load(shared / "public-data" / name, **options)
    assert counts(buffer) == expected and not buffer.header.cut_rows
    if "door" in name:
        spec = buffer.header.spec
        assert (spec.observation.size, spec.action.size, spec.env) == (39, 28, None)
        assert buffer.episode_returns().mean() == pytest.approx(802.8, abs=0.05)


def test_public_data_that_does_not_say_why_episodes_end(load, shared):
    with pytest.raises(UserError, match="time_limit"):
        load(shared / "public-data/stable-baselines/expert_pendulum.npz")
