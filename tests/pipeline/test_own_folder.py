"""Outside the checkout: offrl from a wheel, on the user's own logs, environment and algorithm."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from offrl import load_policy
from offrl.datasets.parquet import read_buffer
from offrl.policies.onnx_format import onnx_bytes
from tests.helpers import rollout, trained
from tests.project import ROOT, TINY, Project, jobs_run, stages_run

pytestmark = pytest.mark.xdist_group("faults")
MY_ALGORITHM = """
from offrl.algorithms.ddpg import DDPG
from pipeline import SCALE

class Mine(DDPG):
    def value(self, observation, action):
        return super().value(observation, action) + SCALE * 100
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
    outside.run("python -m offrl init mine")
    project = Project(tmp_path / "mine")
    project.environment = outside.environment
    (project.path / "pipeline.py").write_text("SCALE = 1000\nprint('my own pipeline')")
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
                "wild": {"algorithm": "ddpg", "hidden": [8], "critic_lr": 1e10},
                "bc": {"algorithm": "bc", "hidden": [8]},
            },
            "evaluate": {"value_pairs": 1, "fqe": {"updates": 100, "hidden": [8]}},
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

    project.run("python -m offrl export data/runs/logs/bc/seed-0 policy.onnx")
    policy, seen = load_policy(project.path / "data/runs/logs/bc/seed-0"), np.eye(2)
    exported = load_policy(project.path / "policy.onnx").act
    np.testing.assert_allclose(exported(seen), policy.act(seen), atol=1e-4)

    np.savez(project.path / "b", **rollout("tests.envs:Forever-v0", 100, seed=5).columns)
    assert "mix@both" in project.run("dvc status")

    np.savez(project.path / "b", **rollout("tests.envs:Forever-v0", 600, seed=5).columns)
    project.edit({"datasets.logs.rows": 700, "policies": {"vendor": {"source": "policy.onnx"}}})
    assert "No log can show" in project.run("dvc repro")
    table = pd.read_csv(project.path / "reports/estimates.csv", index_col="policy")
    assert table.index.tolist() == ["bc/seed-0", "bc/seed-0@100", "vendor", "logged"]
    (run,) = (
        r
        for r in project.runs()
        if r.data.tags["current"] == "true" and r.data.tags["agent"] == "bc"
    )
    assert run.data.metrics["estimate.rank"] == table.loc["bc/seed-0", "rank"]
    assert run.data.tags["estimate.verdict"] == table.loc["bc/seed-0", "verdict"]
    (project.path / "policy.onnx").write_bytes(b"another")
    project.run("python -m offrl versions")
    assert "estimate_logs" in project.run("dvc status")


def test_an_onnx_source_and_edits_to_the_users_own_code_or_the_package(site, tmp_path):
    project = new_folder(
        site := shutil.copytree(site, tmp_path / "site-packages"),
        tmp_path,
        {
            "env": "world:Restorable-v0",
            "datasets": {"d": {"kind": "rollout", "source": "policy.onnx", "steps": 50}},
            "agents": {"mine": {"algorithm": "my_agent:Mine", "hidden": [8], "gamma": 0.5}},
            "evaluate": {"episodes": 1, "value_pairs": 1},
        },
    )
    shutil.copy(ROOT / "tests/envs.py", project.path / "world.py")
    (project.path / "my_agent.py").write_text(MY_ALGORITHM)
    policy = trained("bc", rollout("tests.envs:Forever-v0", 50), 1, hidden=(8,)).policy
    (project.path / "policy.onnx").write_bytes(onnx_bytes(policy))
    project.run("dvc repro")
    buffer = read_buffer(project.path / "data/buffers/d.parquet")
    np.testing.assert_allclose(buffer.action, policy.act(buffer.observation), atol=1e-4)
    assert pd.read_csv(project.path / "reports/results.csv")["value_estimate"].min() > 900
    assert stages_run(project.run("dvc repro")) == ["publish"]

    def redone_after_editing(path):
        path.write_text(path.read_text() + "\nEDITED = True\n")
        return list(jobs_run(project.run("dvc repro evaluate")))

    assert redone_after_editing(project.path / "my_agent.py") == ["train d mine", "evaluate d mine"]
    assert redone_after_editing(project.path / "world.py") == ["collect d", "evaluate d mine"]
    project.edit({"datasets.d.restore": False})
    assert list(jobs_run(project.run("dvc repro evaluate"))) == ["evaluate d mine"]
    assert (
        "start states"
        in (project.path / "data/evaluations/d/mine/seed-0/evaluation.json").read_text()
    )
    assert redone_after_editing(site / "offrl/evaluation/true_values.py") == ["evaluate d mine"]


@pytest.mark.parametrize(
    ("name", "env", "mean", "sd"),
    [("hopper-expert", "Hopper-v5", 3274, 525), ("halfcheetah-expert", "HalfCheetah-v5", 9404, 78)],
)
def test_public_policies_reach_their_returns(shared, tmp_path, monkeypatch, name, env, mean, sd):
    monkeypatch.chdir(tmp_path)
    act = load_policy(shared / f"policies/{name}.onnx").acting_in(rollout(env, 1).header.spec)
    returns = rollout(env, 12_000, act).episode_returns()
    assert np.median(returns) == pytest.approx(mean, abs=2 * sd)


def test_a_folder_from_the_last_release_is_upgraded(site, tmp_path):
    project = new_folder(site, tmp_path, {"datasets": {"d": {"kind": "file", "source": "d.npz"}}})
    np.savez(project.path / "d", **rollout("tests.envs:Forever-v0", 20).columns)
    (project.path / "pipeline.py").unlink()
    old = (ROOT / "tests/files/dvc-0.1.yaml").read_text()
    mine = "  mine:  # my own\n    cmd: echo done\n    deps: [data/buffers/d.parquet]\n"
    old = old.replace("  publish:", mine + "  publish:").replace(
        "- ${item.source}", "- ${item.source}\n        - notes.py"
    )
    (project.path / "dvc.yaml").write_text(old)
    (project.path / "notes.py").write_text("import os\nfrom pipeline.blocks.learning import Adam\n")
    for command in ("dvc repro", "python -m offrl plan"):
        assert project.run(command, fails=True).count("run `offrl upgrade`") == 1
    advice = project.run("python -m offrl upgrade")
    assert "notes.py:2: change `pipeline.blocks.learning` to `offrl.blocks.learning`" in advice
    assert stages_run(project.run("dvc repro mine")) == ["collect@d", "mine"]
    upgraded = (project.path / "dvc.yaml").read_text()
    assert "# my own" in upgraded and "notes.py" in upgraded
    assert "up to date already" in project.run("python -m offrl upgrade")


def test_the_library_works_from_the_wheel_beside_a_users_pipeline_module(site, tmp_path):
    project = new_folder(site, tmp_path, {})
    (project.path / "use.py").write_text(
        "import offrl, pipeline\n"
        "print(offrl.__file__, offrl.behave('random', 'CartPole-v1', 50).experience)"
    )
    output = project.run("python use.py")
    assert "my own pipeline" in output and str(site) in output and "50 rows" in output
    assert (site / "offrl/py.typed").exists()


@pytest.mark.parametrize(
    ("lost", "cause"), [(".dvc", "DVC repository"), (".git", "git repository")]
)
def test_a_folder_that_dvc_cannot_read_gets_a_plain_error(site, tmp_path, lost, cause):
    project = new_folder(site, tmp_path, TINY)
    shutil.rmtree(project.path / lost)
    assert cause in project.run("python -m offrl plan", fails=True)
