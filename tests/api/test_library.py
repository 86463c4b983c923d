import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import offrl
from offrl.datasets.parquet import buffer_bytes
from tests.helpers import DISCRETE, TABULAR, random_buffer, rollout, same_state

SMALL = {"hidden": [8], "updates": 200}


@pytest.fixture(scope="module")
def data():
    return rollout("Pendulum-v1", 400)


def test_a_path_a_frame_and_arrays_give_the_same_data(data, tmp_path):
    (path := tmp_path / "data.parquet").write_bytes(buffer_bytes(data))
    for source in (path, str(path), pd.read_parquet(path), data.columns):
        loaded = offrl.load_dataset(source, env="Pendulum-v1")
        assert (str(loaded.header.spec), loaded.header.spec.env) == (
            str(data.header.spec),
            data.header.spec.env,
        )
        for name, column in data.columns.items():
            assert_array_equal(loaded.columns[name], column)
    assert len(offrl.load_dataset(path, rows=30)) == 30


def test_a_policy_is_the_same_after_saving_and_whatever_the_number_of_snapshots(data, tmp_path):
    settings = {"hidden": [200, 200], "updates": 50, "precision": "bfloat16"}
    policy = offrl.fit("ddpg", data, snapshots=3, **settings)
    assert list(policy.snapshots) == [17, 34, 50] and list(policy.history["update"]) == [50]
    assert same_state(policy.snapshot(), offrl.fit("ddpg", data, **settings).snapshot())
    policy.save(tmp_path / "p.safetensors")
    loaded = offrl.load_policy(tmp_path / "p.safetensors")
    assert_array_equal(loaded.act(data.observation), policy.act(data.observation))
    assert (
        loaded.act(data.observation[0]).shape == (1,)
        and loaded.value(data.observation[0]).shape == ()
    )
    offrl.export_onnx(policy, tmp_path / "p.onnx")
    ours, theirs = (offrl.evaluate(p, data, value_pairs=2) for p in (policy, tmp_path / "p.onnx"))
    assert len(ours) == 3 and theirs["return"][0] == pytest.approx(ours["return"][2], rel=1e-3)


def interrupt(policy, point):
    if point["update"] == 200:
        raise KeyboardInterrupt


@pytest.mark.parametrize("callback", [interrupt, lambda policy, point: point["update"] == 200])
def test_stopping_early_keeps_what_was_learned(data, callback):
    stopped = offrl.fit("bc", data, hidden=[8], updates=1000, callback=callback)
    assert same_state(stopped.snapshot(), offrl.fit("bc", data, **SMALL).snapshot())
    assert list(stopped.history["update"]) == [100, 200]


def test_a_diverged_run_is_never_passed_off_as_finished(data):
    with pytest.raises(offrl.UserError, match="ddpg diverged after"):
        offrl.fit("ddpg", data, critic_lr=1e12, **SMALL)


def test_the_callers_process_is_left_as_it_was(tmp_path):
    script = """
import offrl, sys
assert not {"torch", "numpy", "pandas"} & sys.modules.keys()
import os, random, threading, numpy, torch
def state():
    return repr([
        torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
        sys.float_info.min / 2 == 0, torch.get_rng_state().tolist(), random.getstate(),
        numpy.random.get_state(), threading.active_count(), numpy.geterr(), os.listdir(),
    ])
def work():
    before = state()
    short = dict(warmup=20, hidden=[8], snapshots=1, selection_episodes=1)
    data = offrl.behave("ddpg", "HalfCheetah-v5", 30, **short).experience
    policy = offrl.fit("iql", data, updates=20, hidden=[8], progress=True)
    offrl.plot_curves(offrl.evaluate(policy, data, episodes=1, value_pairs=1), data)
    assert state() == before
    return policy.act(data.observation).tolist()
plain = work()
torch.set_num_threads(3), torch.set_default_dtype(torch.float64), torch.set_flush_denormal(True)
with torch.no_grad():
    assert work() == plain
assert not {"dvc", "mlflow", "offrl.pipeline"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


MISTAKES = {
    "unknown algorithm 'iqll'; did you mean 'iql'": lambda d: offrl.fit("iqll", d),
    "algorithm: should be a name": lambda d: offrl.fit(d, "iql"),
    "hiden: unknown key; did you mean 'hidden'": lambda d: offrl.fit("iql", d, hiden=[8]),
    "update: unknown key; did you mean 'updates'": lambda d: offrl.fit("iql", d, update=8),
    "updates: should be greater than": lambda d: offrl.fit("iql", d, updates=0),
    "device: should be": lambda d: offrl.fit("iql", d, device="gpu"),
    "callback: should be a function": lambda d: offrl.fit("iql", d, callback=5),
    "data: should be": lambda d: offrl.fit("iql", [1, 2]),
    "bcql needs discrete actions": lambda d: offrl.fit("bcql", d),
    "source: 's3://b/x.csv' is a URL": lambda d: offrl.load_dataset("s3://b/x.csv"),
    "colums: unknown key; did you mean 'columns'": lambda d: offrl.load_dataset("x.csv", colums={}),
    "data: no action column": lambda d: offrl.load_dataset({"obs": np.ones(3)}),
    "policy: should be": lambda d: offrl.evaluate(5, d),
    "episode: unknown key": lambda d: offrl.evaluate("x", d, episode=3),
    r"the policy is for Box\(3\) → Box\(1\), and this problem is Box\(5\)": lambda d: (
        offrl.evaluate(offrl.fit("bc", d, **SMALL), random_buffer(DISCRETE))
    ),
    "env: should be a Gymnasium id": lambda d: offrl.behave("ddpg", None, 10),
    "bc has no critic": lambda d: offrl.fit("bc", d, **SMALL).value(d.observation),
    r"observations\[1, 2\] is nan": lambda d: offrl.fit("bc", d, **SMALL).act(
        [[0] * 3, [0, 0, None]]
    ),
    r"observations\[0, 0\] is inf": lambda d: offrl.fit("bc", d, **SMALL).act([1e300, 0, 0]),
    r"observations\[0\] is 6, which is not in Discrete": lambda d: offrl.fit(
        "bcql", random_buffer(TABULAR), updates=1
    ).act([6]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_argument_is_named(data, message):
    with pytest.raises(offrl.UserError, match=f"^{message}"):
        MISTAKES[message](data)
