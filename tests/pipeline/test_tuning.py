"""Sweeps, picks, longer runs and fine-tuning, through the real DVC."""

import json

import pandas as pd
import pytest

import offrl
from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec
from offrl.datasets.parquet import buffer_bytes
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.params import load_params
from tests.helpers import rollout, same_state
from tests.project import Project, edited, jobs_run, stages_run

pytestmark = pytest.mark.xdist_group("tuning")
PARAMS = {
    "env": "Pendulum-v1",
    "seeds": [0],
    "behaviors": {
        "tuned": {"algorithm": "cal_ql", "start_from": "data/runs/old/cql", "steps": 150}
        | {"warmup": 50, "snapshots": 2, "selection_episodes": 1}
        | {"env_kwargs": {"max_episode_steps": 20}}
    },
    "datasets": {
        "old": {"kind": "file", "source": "old.parquet"},
        "new": {"kind": "replay", "source": "data/behaviors/tuned"},
    },
    "agents": {
        "cql": {"algorithm": "cql", "hidden": [8], "batch_size": 16},
        "swept": {
            "algorithm": "td3_bc",
            "hidden": [8],
            "batch_size": 16,
            "sweep": {"alpha": [0, 2.5]},
            "per_dataset": {"new": {"alpha": 1, "start_from": "data/runs/old/swept/alpha=2.5"}},
        },
    },
    "train": {"updates": 150, "snapshots": 2},
    "evaluate": {"episodes": 2, "value_pairs": 2},
    "compute": {"workers": 2, "device": "cpu"},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("tuning") / "project", PARAMS)
    data = rollout(EnvSpec(id="Pendulum-v1", kwargs={"max_episode_steps": 20}), 600)
    (project.path / "old.parquet").write_bytes(buffer_bytes(data))
    project.output = project.run("dvc repro")
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


def picks(project):
    return json.loads((project.path / "reports/selection.json").read_text())


def test_the_pick_is_a_tracked_file_with_its_true_score(finished):
    pick, results = picks(finished)["old"], pd.read_csv(finished.path / "reports/results.csv")
    assert (pick["by"], pick["among"], pick["advice"]) == ("logs", 6, "keep the current policy")
    own = results.query("dataset == 'old'").fillna({"variant": ""})
    row = own.query("agent == @pick['agent'] and update == @pick['update']")
    row = row[row["variant"] == (pick["variant"] or "")]
    assert pick["true_return"] == pytest.approx(row["return"].item())
    assert pick["best_true_return"] == pytest.approx(own["return"].max())
    run = finished.path / "data/runs/old" / pick["name"].partition("@")[0]
    snapshot = run / f"snapshots/{pick['update']:010}.safetensors"
    assert (finished.path / pick["policy"]).read_bytes() == snapshot.read_bytes()
    assert picks(finished)["new"]["policy"] is None and "too small" in finished.output


def test_variants_are_runs_and_sections_but_no_stages(finished):
    runs = {run.info.run_name: run.data for run in finished.runs()}
    assert runs["old/swept/alpha=0/seed-0"].tags["variant"] == "alpha=0"
    assert [data.tags.get("selected") for data in runs.values()].count("true") == 1
    assert runs["behavior/tuned"].tags["replay"] == "old"
    assert sum(s.startswith("train@") for s in set(stages_run(finished.output))) == 4
    page = (finished.path / "reports/index.html").read_text()
    assert "sweep of swept on" in page and "after 150 steps online, and was" in page


def test_the_library_starts_and_fine_tunes_the_same(finished):
    def made(path):
        return offrl.load_policy(finished.path / "data" / path)

    old, new = (finished.path / f"data/buffers/{name}.parquet" for name in ("old", "new"))
    settings = PARAMS["behaviors"]["tuned"] | {"start_from": made("runs/old/cql/seed-0")}
    tuned = offrl.behave(env="Pendulum-v1", replay=old, **settings).policy
    assert same_state(tuned.snapshot(), made("behaviors/tuned").snapshot())
    start = made("runs/old/swept/alpha=2.5/seed-0")
    more = offrl.fit("td3_bc", new, updates=150, alpha=1, start_from=start)
    assert same_state(more.snapshot(), made("runs/new/swept/seed-0").snapshot())


def test_a_new_value_computes_only_itself(project):
    project.edit({"agents.swept.sweep.alpha": [0, 1, 2.5], "compute.workers": 1})
    expected = {"train old swept": 1, "evaluate old swept": 1, "estimate_logs": 2}
    assert jobs_run(project.run("dvc repro estimate_logs")) == expected


def test_a_longer_run_goes_on_and_all_that_starts_from_it_follows(project):
    before = project.digests()
    project.edit({"agents.cql.updates": 300, "evaluate.select": "simulator"})
    assert "old/cql/seed-0: goes on from update 150" in project.run("dvc repro")
    after, experience = project.digests(), "data/behaviors/tuned/experience.parquet"
    assert after[experience] != before[experience]
    pick = picks(project)["old"]
    assert pick["by"] == "simulator" and pick["true_return"] == pick["best_true_return"]
    project.run("dvc repro -f -s train@old-cql", OFFRL_RECOMPUTE="1")
    assert project.digests() == after and stages_run(project.run("dvc repro")) == ["publish"]
    project.edit({"agents.cql.updates": 500})
    assert "starts again, because snapshots" in project.run("dvc repro -s train@old-cql")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"agents.swept.sweep": {"alpha": [2.5, -1]}},
            r"agents.swept.sweep.alpha: should be great",
        ),
        (
            {
                "agents.cql.sweep": {"tao": [1]},
                "behaviors": {},
                "datasets.new": PARAMS["datasets"]["old"],
            },
            r"agents.cql.sweep.tao: .* .tau.",
        ),
        ({"agents.swept.sweep": {"alpha": 1}}, r"agents.swept.sweep.alpha: should be a list"),
        ({"agents.swept.sweep": {k: list(range(40)) for k in "abcdef"}}, "4,096,000,000 variants"),
        ({"agents.cql.start_from": "data/runs/old/cql"}, "goes round in a circle"),
        ({"behaviors.tuned.start_from": "data/runs/old/cq"}, "did you mean 'data/runs/old/cql/"),
        ({"behaviors.tuned.hidden": [9]}, r"tuned.hidden: is \[9\], but `start_from` has \[8\]"),
        ({"behaviors.tuned.env": "Hopper-v5"}, r"its observations are Box\(3\), and these are"),
        ({"behaviors.tuned.replay": "new"}, "goes round in a circle"),
    ],
)
def test_mistakes_are_refused_at_once_by_name(finished, monkeypatch, changes, message):
    monkeypatch.chdir(finished.path)
    params = edited(json.loads(json.dumps(PARAMS)), changes)
    with pytest.raises(UserError, match=message):
        Grid(load_params(json.dumps(params))).check()
