"""Outside the checkout: offrl from a wheel, on the user's own logs, environment and algorithm."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from pipeline.api import load_policy
from pipeline.storage.buffers import read_buffer
from pipeline.storage.onnx_policies import export_onnx, load_onnx_policy
from tests.helpers import rollout, trained
from tests.project import ROOT, TINY, Project, jobs_run, stages_run

pytestmark = pytest.mark.xdist_group("faults")
MY_ALGORITHM = """
from pipeline.algorithms.ddpg import DDPG

class Mine(DDPG):
    def value(self, observation, action):
        return super().value(observation, action) + 1000
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Where the wheel is installed. It comes first on the path, and the rest is the tests' own."""
    builder = Project(tmp_path_factory.mktemp("wheel"))
    builder.run(
        f"python -m pip install -q --no-deps --no-build-isolation --target site-packages {ROOT}"
    )
    return builder.path / "site-packages"


def new_folder(site, tmp_path, params):
    outside = Project(tmp_path)
    outside.environment["PYTHONPATH"] = str(site)
    outside.run("python -m pipeline init mine")
    project = Project(tmp_path / "mine")
    project.environment = outside.environment
    project.write_params(TINY | {"seeds": [0], "behaviors": {}} | params)
    return project


def test_logs_without_a_simulator_mixed_and_with_a_diverging_agent(site, tmp_path):
    project = new_folder(
        site,
        tmp_path,
        {
            "env": None,
            "mixtures": {"both": {"first": "a.npz", "second": "b.npz"}},
            "datasets": {
                "logs": {"kind": "file", "source": "data/mixtures/both.parquet", "rows": 150}
            },
            "agents": {
                "wild": {"algorithm": "ddpg", "hidden": [8], "critic_lr": 1e12},
                "bc": {"algorithm": "bc", "hidden": [8]},
            },
            "evaluate": {"fqe": {"updates": 100, "hidden": [8]}},
        },
    )
    for seed, name in enumerate("ab"):
        np.savez(project.path / name, **rollout("tests.envs:Forever-v0", 100, seed=seed).columns)
    assert "diverged (1 of 1)" in project.run("dvc repro")
    metrics = json.loads((project.path / "reports/metrics.json").read_text())["logs"]
    assert metrics["wild"] == {"diverged_seeds": 1}
    assert "fqe_value" in metrics["bc"] and not {"return", "true_value"} & metrics["bc"].keys()
    wild = next(run for run in project.runs() if run.data.tags["agent"] == "wild")
    assert (wild.info.status, wild.data.tags["diverged"]) == ("FINISHED", "true")
    assert 1 < int(wild.data.tags["diverged_at"]) < 100

    project.run("python -m pipeline export data/runs/logs/bc/seed-0 policy.onnx")
    policy, seen = load_policy(project.path / "data/runs/logs/bc/seed-0"), np.eye(2)
    exported = load_onnx_policy((project.path / "policy.onnx").read_bytes(), policy.spec)
    np.testing.assert_allclose(exported(seen), policy.act(seen), atol=1e-4)

    np.savez(project.path / "b", **rollout("tests.envs:Forever-v0", 100, seed=5).columns)
    assert "mix@both" in project.run("dvc status")


def test_an_onnx_source_and_edits_to_the_users_own_code_or_the_package(site, tmp_path):
    project = new_folder(
        site := shutil.copytree(site, tmp_path / "site-packages"),
        tmp_path,
        {
            "env": "world:Restorable-v0",
            "datasets": {"d": {"kind": "rollout", "source": "policy.onnx", "steps": 50}},
            "agents": {"mine": {"algorithm": "my_agent:Mine", "hidden": [8], "gamma": 0.5}},
        },
    )
    shutil.copy(ROOT / "tests/envs.py", project.path / "world.py")
    (project.path / "my_agent.py").write_text(MY_ALGORITHM)
    policy = trained("bc", rollout("tests.envs:Forever-v0", 50), 1, hidden=(8,)).policy
    (project.path / "policy.onnx").write_bytes(export_onnx(policy, policy.spec))
    project.run("dvc repro")
    buffer = read_buffer(project.path / "data/buffers/d.parquet")
    np.testing.assert_allclose(buffer.action, policy.act(buffer.observation), atol=1e-4)
    assert pd.read_csv(project.path / "reports/results.csv")["value_estimate"].min() > 900
    assert stages_run(project.run("dvc repro")) == ["versions", "publish"]

    def redone_after_editing(path):
        path.write_text(path.read_text() + "\n# edited\n")
        return list(jobs_run(project.run("dvc repro evaluate")))

    assert redone_after_editing(project.path / "my_agent.py") == ["train d mine", "evaluate d mine"]
    assert redone_after_editing(project.path / "world.py") == ["collect d", "evaluate d mine"]
    assert redone_after_editing(site / "pipeline/experiment/true_values.py") == ["evaluate d mine"]


@pytest.mark.parametrize(
    ("name", "env", "mean", "sd"),
    [("hopper-expert", "Hopper-v5", 3274, 525), ("halfcheetah-expert", "HalfCheetah-v5", 9404, 78)],
)
def test_public_policies_reach_their_returns(shared, tmp_path, monkeypatch, name, env, mean, sd):
    monkeypatch.chdir(tmp_path)
    act = load_onnx_policy(
        (shared / f"policies/{name}.onnx").read_bytes(), rollout(env, 1).header.spec
    )
    returns = rollout(env, 12_000, act).episode_returns()
    assert np.median(returns) == pytest.approx(mean, abs=2 * sd)
