"""Each project's layout is read by its own convention. All are made from one known buffer."""

import json
from dataclasses import replace

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import offrl
from offrl.core import memory
from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec
from tests.datasets.helpers import arrays, assert_same_rows, counts
from tests.helpers import rollout

LIMIT = 25
ENV = {"env": "Hopper-v5", "env_kwargs": {"max_episode_steps": LIMIT}}


@pytest.fixture(scope="module")
def real():
    """Whole episodes, of which some terminate and some reach the limit."""
    data = rollout(EnvSpec(id=ENV["env"], kwargs=ENV["env_kwargs"]), 600)
    data = replace(data[: data.episode_starts()[-1]], sim_state=None)
    assert data.terminated.sum() > 5 < data.truncated.sum()
    return replace(data, truncated=data.truncated & ~data.terminated)


def episodes(data):
    return [data[rows] for rows in np.split(np.arange(len(data)), data.episode_starts()[1:])]


def with_final(episode, column, filler=0):
    return np.concatenate([column, np.full_like(column[:1], filler)])


def observations_of(episode):
    return np.concatenate([episode.observation, episode.next_observation[-1:]])


def joined(parts):
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def last_of(rows):
    return np.arange(rows) == rows - 1


def test_d3rlpy_before_1_1_pays_a_row_late(load, real):
    log = joined(
        [
            {
                "observations": observations_of(e),
                "actions": with_final(e, e.action),
                "rewards": np.append([0], e.reward),
                "terminals": np.append(False, e.terminated),
                "episode_terminals": last_of(len(e) + 1),
            }
            for e in episodes(real)
        ]
    )
    assert_same_rows(load(log | {"discrete_action": False}, "log.h5", **ENV), real)


def test_d3rlpy_1_1_counts_only_the_last_of_two_terminal_flags(load, real):
    log = {f"{name}s": real.columns[name] for name in ("observation", "action", "reward")}
    log |= {
        "terminals": real.terminated | np.roll(real.terminated, -1),
        "episode_terminals": real.ends,
    }
    found = load(log | {"discrete_action": False, "version": "1.0"}, "log.h5")
    assert_array_equal(found.observation[found.terminated], real.observation[real.terminated])
    assert_allclose(found.episode_returns(), real.episode_returns())


def test_rlds_ends_on_a_row_of_fillers_unless_that_row_pays(load, real):
    def steps(e, filler):
        return pd.DataFrame(
            {
                "observation": list(observations_of(e)),
                "action": list(with_final(e, e.action)),
                "reward": with_final(e, e.reward, filler),
                "is_first": last_of(len(e) + 1)[::-1],
                "is_last": last_of(len(e) + 1),
                "is_terminal": np.append(False, e.terminated),
            }
        )

    fillers, paid = (pd.concat(steps(e, filler) for e in episodes(real)) for filler in (0, 1))
    assert_same_rows(load(fillers, "log.parquet", **ENV), real)
    assert_allclose(load(paid, "log.parquet").episode_returns(), real.episode_returns() + 1)


def test_ogbench_stops_a_bootstrap_only_by_its_masks(load, real):
    log = {
        f"{n}s": real.columns[n] for n in ("observation", "action", "reward", "next_observation")
    }
    assert_same_rows(
        load(log | {"terminals": real.ends, "masks": ~real.terminated}, **ENV),
        replace(real, truncated=real.ends),
    )


def test_antmaze_goes_on_after_its_goal(load):
    at_goal, timeouts = (
        np.isin(np.arange(60), [*range(12, 20), 45, 46, 49]),
        np.arange(60) % 20 == 19,
    )
    seen = (np.arange(60) % 20)[:, None] * [0.1, 0.2]
    found = load(
        arrays(60, observations=seen, rewards=at_goal, terminals=at_goal, timeouts=timeouts)
    )
    assert counts(found) == (3, 13 + 19 + 6, 2) and found.episode_returns().tolist() == [1, 0, 1]


@pytest.mark.parametrize("turned_by", [0, 37])
def test_tianshous_ring_is_read_from_its_oldest_row(load, real, tmp_path, turned_by):
    names = {"obs": "observation", "obs_next": "next_observation", "act": "action", "rew": "reward"}
    columns = {key: real.columns[name] for key, name in names.items()} | {"done": real.ends}
    columns |= {"terminated": real.terminated, "truncated": real.truncated}
    with h5py.File(path := tmp_path / "ring.hdf5", "w") as file:
        for key, column in columns.items():
            spare = np.zeros_like(column[: 0 if turned_by else 50])
            file[f"_meta/{key}"] = np.concatenate([np.roll(column, turned_by, 0), spare])
        file["last_index"], file.attrs["_size"] = [(turned_by - 1) % len(real)], len(real)
    assert_same_rows(load(path, **ENV), real)


def test_robomimic(load, real):
    log = {}
    for number, e in enumerate(episodes(real)):
        demo = {
            "actions": e.action,
            "rewards": e.reward,
            "dones": np.full(len(e), e.terminated[-1]),
        }
        for key, seen in (("obs", e.observation), ("next_obs", e.next_observation)):
            demo |= {
                f"{key}/a": seen[:, :4],
                f"{key}/b": seen[:, 4:],
                f"{key}/cam": np.zeros((len(e), 4, 4, 3)),
            }
        log |= {f"data/demo_{number}/{key}": value for key, value in demo.items()}
    found = load(log, "log.hdf5")
    assert counts(found) == counts(real) and "obs/cam" in found.header.provenance["left_out"]
    assert_array_equal(found.next_observation, real.next_observation)


def test_imitations_rollouts(load, real):
    log = {"obs": np.concatenate([observations_of(e) for e in episodes(real)])}
    log |= {"acts": real.action, "rews": real.reward, "indices": real.episode_starts()[1:]}
    found = load(log | {"terminal": np.ones(real.ends.sum(), bool)}, **ENV)
    assert_array_equal(found.next_observation, real.next_observation)
    assert found.truncated.sum() >= real.truncated.sum() and found.terminated.any()


def test_json_lines_as_steps_or_as_rllibs_batches(load, real, tmp_path):
    names = {
        "obs": "observation",
        "new_obs": "next_observation",
        "actions": "action",
        "rewards": "reward",
    }
    batches = [
        {key: e.columns[name].tolist() for key, name in names.items()}
        | {"eps_id": [2**62 + number] * len(e), "t": list(range(len(e)))}
        | {"terminateds": e.terminated.tolist(), "truncateds": e.truncated.tolist()}
        for number, e in enumerate(episodes(real))
    ]
    steps = [
        dict(zip(b, values, strict=True))
        for b in batches
        for values in zip(*b.values(), strict=True)
    ]
    for text in (
        "\n".join(map(json.dumps, batches)),
        "\n".join(map(json.dumps, steps[::-1])),
        json.dumps(steps),
    ):
        assert_same_rows(load(text, "log.json", **ENV), real)
    with pytest.raises(UserError, match="compressed pickles"):
        load(json.dumps(batches[0] | {"obs": "BCJNGGhA"}), "log.json")


def test_a_folder_of_shuffled_parts_in_reagents_names(load, real, tmp_path):
    table = pd.concat(
        pd.DataFrame(
            {
                "mdp_id": number,
                "sequence_number": range(len(e)),
                "step": 1,
                "not_terminal": ~e.terminated,
                "state_features": list(e.observation),
                "next_state_features": list(e.next_observation),
                "action": list(e.action),
                "reward": e.reward,
            }
        )
        for number, e in enumerate(episodes(real))
    ).sample(frac=1, random_state=0)
    table.to_parquet(tmp_path / "parts", partition_cols=["mdp_id"], index=False)
    (tmp_path / "parts/_SUCCESS").touch()
    assert_same_rows(load(tmp_path / "parts", **ENV), real)


def test_lerobots_demonstrations_serve_only_the_cloning_agents(load, real, tmp_path):
    (folder := tmp_path / "demos/data/chunk-000").mkdir(parents=True)
    for number, e in enumerate(episodes(real)):
        columns = {
            "observation.state": list(e.observation),
            "action": list(e.action),
            "episode_index": number,
        }
        pd.DataFrame(columns | {"frame_index": range(len(e))}).to_parquet(
            folder / f"episode_{number}.parquet"
        )
    found = load(tmp_path / "demos")
    assert_array_equal(found.action, real.action[~real.ends])
    assert (
        offrl.evaluate(offrl.fit("bc", found, updates=1, hidden=[4]), found)["action_distance"][0]
        > 0
    )
    with pytest.raises(UserError, match=r"iql needs rewards, .* use one of: bc, random, vae_bc"):
        offrl.fit("iql", found)


@pytest.mark.parametrize(
    "form",
    [
        "({}, {})",
        "[np.int32({}), np.float64({})]",
        "array([{}., {}.], dtype=float32)",
        "tensor([{}, {}])",
    ],
)
def test_cells_that_str_wrote(load, form):
    table = pd.DataFrame(
        {"state": [form.format(t, -t) for t in range(4)], "action": 0, "reward": 1}
    )
    assert load(table.assign(terminated=last_of(4))).observation.tolist() == [
        [t, -t] for t in range(4)
    ]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize("shape", ["steps, envs", "envs, steps", "interleaved"])
def test_vector_environments_in_either_reset_mode(load, mode, with_next, shape):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 20}
    envs = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync", **options)
    seen, steps, ended, rng = envs.reset(seed=0)[0], [], np.zeros(3, bool), np.random.default_rng(0)
    true = {}
    for _ in range(200):
        following, reward, failed, timed_out, info = envs.step(action := rng.integers(2, size=3))
        steps.append((seen, action, reward, following, failed, timed_out))
        for i in np.flatnonzero(~ended | (mode == "SameStep")):
            final = info.get("final_obs", [None] * 3)[i]
            true[seen[i].tobytes()] = following[i] if final is None else final
        seen, ended = following, failed | timed_out
    names = ["obs", "actions", "rewards", "next_obs", "terminations", "truncations"]
    log = {
        n: np.array(c)
        for n, c in zip(names, zip(*steps, strict=True), strict=True)
        if with_next or n != "next_obs"
    }
    settings = {}
    if shape == "envs, steps":
        log = {name: column.swapaxes(0, 1) for name, column in log.items()}
    elif shape == "interleaved":
        log, settings = {n: c.reshape(600, *c.shape[2:]) for n, c in log.items()}, {"envs": 3}
        with pytest.raises(UserError, match=r"interleaved.*`envs: 3`"):
            load(log)
    found = load(log, **settings)
    assert (found.reward == 1).all() and len(found) >= len(true) - log["truncations"].sum() - 3
    going_on = found[~found.terminated]
    assert_array_equal(
        going_on.next_observation, [true[row.tobytes()] for row in going_on.observation]
    )
    assert found.terminated.sum() == log["terminations"].sum()


@pytest.mark.parametrize("name", ["log.hdf5", "log.npz", "log.csv", "log.parquet"])
@pytest.mark.parametrize("part", [{"rows": 100}, {"fraction": 0.01}])
def test_part_of_a_file_that_does_not_fit_in_memory(load, monkeypatch, name, part):
    rows = 10_000
    seen = np.random.default_rng(0).integers(9, size=(rows, 60)) / 8
    log = arrays(rows, observations=seen, terminals=np.arange(rows) % 10 == 9)
    if name.endswith(("csv", "parquet")):
        log = pd.DataFrame(log.pop("observations")).add_prefix("obs_").assign(**log)
    expected = load(log, name, **part)
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**6)
    with pytest.raises(UserError, match=r"GB of memory.* `rows` or `fraction`"):
        load(log, name)
    assert len(expected) == 100
    assert_same_rows(load(log, name, **part), expected)


def test_rows_reads_only_the_start_of_a_huge_file(load, tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name in ("observations", "actions", "rewards"):
            file.create_dataset(name, (10**11, 1), "f4", chunks=(4096, 1), fillvalue=0.5)
    assert len(load(tmp_path / "huge.hdf5", rows=1000)) == 1000
