"""The whole pipeline, at a tiny size, on the real DVC, MuJoCo and MLflow."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import offrl
from offrl import load_policy
from offrl.reporting.verdicts import MEANINGS
from tests.helpers import same_state
from tests.project import TINY, Project, free_port, jobs_run, stages_run, wait_until

pytestmark = pytest.mark.xdist_group("pipeline")
RUNS = 1 + 2 * 2 * 2


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("finished") / "my%20exp eriment?")
    project.commit()
    project.output = project.run("dvc repro")
    project.commit()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "moved%20to")


def test_reports(finished):
    results = pd.read_csv(finished.path / "reports/results.csv")
    assert len(results) == 16 and results[["return", "value_estimate", "true_value"]].notna().all(
        axis=None
    )
    last = results.query("dataset == 'imitation' and agent == 'bcq' and update == 200")
    metrics = json.loads((finished.path / "reports/metrics.json").read_text())
    assert metrics["imitation"]["bcq"]["true_value"] == pytest.approx(last["true_value"].mean())
    assert "imitation.bcq.true_value" in finished.run("dvc metrics show")
    assert "Verdict" in finished.output and "reports/index.html" in finished.output
    plots = json.loads(finished.run("dvc plots show --json"))["data"]
    assert {"return", "value_estimate", "true_value", "reports/figure.png"} == plots.keys()


def test_mlflow_holds_each_run_once(finished):
    runs = {run.info.run_name: run for run in finished.runs()}
    assert len(runs) == len(finished.runs()) == RUNS
    assert {(run.info.status, run.data.tags["current"]) for run in runs.values()} == {
        ("FINISHED", "true")
    }
    run, client = runs["imitation/bcq/seed-1"], finished.client()
    assert run.data.params["lmbda"] == "0.75" and run.data.tags["seed"] == "1"
    assert run.data.tags["mlflow.source.git.commit"] == finished.run("git rev-parse HEAD~").strip()
    assert run.data.tags["version.mujoco"] and run.data.tags["true_value_from"] == "buffer states"
    assert (
        f"md5: {run.inputs.dataset_inputs[0].dataset.digest}"
        in (finished.path / "dvc.lock").read_text()
    )
    for metric in ("critic_loss", "value_estimate", "true_value", "return"):
        assert sorted(m.step for m in client.get_metric_history(run.info.run_id, metric)) == [
            100,
            200,
        ]
    times = [m.timestamp for m in client.get_metric_history(run.info.run_id, "critic_loss")]
    assert run.info.start_time < min(times) < max(times) <= run.info.end_time
    assert run.data.tags["verdict"] in MEANINGS and run.data.tags["mlflow.runColor"] == "#0072B2"
    assert not any(
        re.fullmatch("[0-9a-f]{16,}", v) for k, v in run.data.tags.items() if k[:7] != "mlflow."
    )
    assert "next_observation" in run.inputs.dataset_inputs[0].dataset.schema
    assert (
        "Open the runs" in client.get_experiment(run.info.experiment_id).tags["mlflow.note.content"]
    )
    assert "true_value" in runs["behavior/expert"].data.metrics
    assert list(finished.path.parent.iterdir()) == [finished.path]


def test_the_library_gives_the_same_results_bit_for_bit(finished):
    expert = offrl.behave(env=TINY["env"], **TINY["behaviors"]["expert"])
    datasets = {
        "concurrent": offrl.load_dataset(expert.experience, growing=True),
        "imitation": offrl.rollout(expert.best, 300),
    }
    results = pd.read_csv(finished.path / "reports/results.csv")
    for name, data in datasets.items():
        theirs = load_policy(finished.path / f"data/runs/{name}/bcq/seed-1")
        for source in (finished.path / f"data/buffers/{name}.parquet", data):
            ours = offrl.fit(data=source, seed=1, **TINY["agents"]["bcq"], **TINY["train"])
            assert same_state(ours.snapshot(), theirs.snapshot())
        found = offrl.evaluate(ours, data, **TINY["evaluate"]).drop(columns="true_value_from")
        rows = results.query("dataset == @name and agent == 'bcq' and seed == 1")
        assert found.to_dict("records") == rows[found.columns].to_dict("records")


def test_one_run_holds_the_page(finished):
    assert len(list(finished.path.glob("mlruns/*/*/artifacts/report/index.html"))) == 1
    assert len(list(finished.path.glob("mlruns/*/*/artifacts/report/pairs.png"))) == RUNS - 1


def test_the_model_acts_the_same_in_a_new_process(finished, tmp_path):
    run = next(run for run in finished.runs() if run.info.run_name == "imitation/bcq/seed-1")
    script = (
        "import mlflow, numpy, sys\n"
        f"model = mlflow.pyfunc.load_model('runs:/{run.info.run_id}/policy')\n"
        "assert '/code/offrl/' in sys.modules['offrl'].__file__\n"
        "assert len(model.metadata.signature.inputs) == 11\n"
        "model.predict(numpy.eye(11, dtype='float32'))\n"
        "numpy.save('actions.npy', model.predict(numpy.eye(11)))"
    )
    environment = os.environ | {"MLFLOW_TRACKING_URI": finished.database}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    policy = load_policy(finished.path / "data/runs/imitation/bcq/seed-1")
    np.testing.assert_array_equal(np.load(tmp_path / "actions.npy"), policy.act(np.eye(11)))


def test_with_nothing_to_do_only_publish_runs_without_torch_even_after_a_move(project):
    project.edit({"compute.workers": 1})
    output = project.run("dvc repro", PYTHONPROFILEIMPORTTIME="1")
    assert stages_run(output) == ["publish"] and "0 updated now" in output
    assert "| torch" not in output and "   torch\n" not in output and "pydantic" in output
    assert "torch" not in project.run("offrl --help", PYTHONPROFILEIMPORTTIME="1")
    runs = project.runs()
    assert len(runs) == RUNS
    assert runs[0].info.artifact_uri.startswith(project.path.as_uri())
    models = project.client().search_logged_models([runs[0].info.experiment_id])
    assert [model.artifact_location.startswith(project.path.as_uri()) for model in models] == [
        True
    ] * RUNS
    assert "Nothing to compute" in project.run("offrl plan")


def test_editing_phi_retrains_only_bcq_and_undoing_it_restores(project):
    before = project.digests()
    project.edit({"agents.bcq.phi": 0.1})
    output = project.run("dvc repro")
    cells = [
        f"{stage}@{dataset}-bcq"
        for stage in ("train", "evaluate")
        for dataset in ("concurrent", "imitation")
    ]
    assert stages_run(output) == [*cells, "estimate_logs", "report", "publish"]
    current = [run for run in project.runs() if run.data.tags["current"] == "true"]
    assert len(project.runs()) == RUNS + 4 and len(current) == RUNS
    assert {run.data.params.get("phi") for run in current} == {None, "0.1"}
    assert "imitation.bcq.return" in project.run("dvc metrics diff")

    project.edit({"agents.bcq.phi": 0.05})
    assert stages_run(project.run("dvc repro")) == ["publish"]
    assert project.digests() == before and len(project.runs()) == RUNS + 4

    assert "14 job folders that nothing needs" in project.run("offrl clean")
    project.run("dvc exp run --queue -S agents.bcq.phi=0.1")
    assert "Nothing to remove" in project.run("offrl clean --yes")
    project.run("dvc queue remove --all")
    folders = len(list(project.path.glob(".offrl/jobs/*")))
    project.run("offrl clean --yes")
    assert len(list(project.path.glob(".offrl/jobs/*"))) == folders - 14


def test_replacing_a_dataset_rebuilds_only_its_column(project):
    project.edit({"datasets.imitation.noise": 0.3, "datasets.imitation.random_action_prob": 0.3})
    stages = stages_run(project.run("dvc repro"))
    assert len(stages) == 8 and all("@imitation" in stage for stage in stages[:5])
    assert stages[5:] == ["estimate_logs", "report", "publish"]


def test_editing_an_algorithm_or_evaluate_redoes_only_what_it_affects(project):
    with (project.path / "offrl/algorithms/bcq.py").open("a") as file:
        file.write("EDITED = True\n")
    assert jobs_run(project.run("dvc repro train@imitation-ddpg train@imitation-bcq")) == {
        "train imitation bcq": 2
    }
    project.edit({"evaluate.episodes": 1})
    assert jobs_run(project.run("dvc repro evaluate@imitation-ddpg")) == {
        "evaluate imitation ddpg": 2
    }


def test_mlflow_is_refilled_after_anything_is_deleted(project):
    client = project.client()
    for delete in (
        lambda: client.delete_run(project.runs()[0].info.run_id),
        lambda: client.delete_experiment(project.runs()[0].info.experiment_id),
        (project.path / "mlflow.db").unlink,
        lambda: shutil.rmtree(project.path / "mlruns"),
    ):
        delete()
        assert stages_run(output := project.run("dvc repro")) == ["publish"]
    assert f"{RUNS} runs, {RUNS} updated now" in output
    again = project.copy(
        project.path.with_name("reopened")
    )  # this process still holds the old file
    assert len(runs := again.runs()) == RUNS and all(
        "true_value" in run.data.metrics for run in runs
    )
    assert len(list(project.path.glob("mlruns/*/models/*/artifacts/MLmodel"))) == RUNS


def test_two_queued_experiments_at_once_land_in_the_same_mlflow(project):
    change = "-S agents.bcq.per_dataset.imitation.phi=0.2"
    project.edit({"agents.bcq.per_dataset": {"imitation": {"phi": 0.05}}})
    project.run(f"dvc exp run --queue --name queued {change}")
    project.run(f"dvc exp run --queue --name twin {change} -S seeds=[1,0]")
    project.run("dvc exp run --run-all --jobs 2")
    assert project.run("dvc queue status").count("Success") == 2
    added = [run for run in project.runs() if run.data.params.get("phi") == "0.2"]
    assert len(added) == 2 and len(project.runs()) == RUNS + 2
    for run in added:
        assert run.data.tags["dvc_experiment"] in ("queued", "twin")
        assert (run.info.status, run.data.tags["current"]) == ("FINISHED", "false")
        assert "true_value" in run.data.metrics


def test_a_second_clone_pulls_the_results_and_trains_only_a_new_seed(project, tmp_path):
    long = "b" * 64  # so that dvc.lock folds its paths
    project.edit({"agents": {"ddpg": TINY["agents"]["ddpg"], long: TINY["agents"]["bcq"]}})
    for leftover in project.path.glob("data/*/*/bcq"):
        shutil.rmtree(leftover)
    project.run("dvc repro")
    project.run(f"dvc remote add -d store {tmp_path}/remote")
    project.commit()
    project.run("dvc push")
    project.run(f"git clone -q . {tmp_path}/clone")
    clone = Project(tmp_path / "clone")
    clone.run("dvc pull")
    assert stages_run(clone.run("dvc repro")) == ["publish"]
    assert clone.digests() == project.digests() and len(clone.runs()) == RUNS
    clone.edit({"seeds": [0, 1, 2]})
    output = clone.run(f"dvc repro evaluate@imitation-{long}")
    assert jobs_run(output) == {f"train imitation {long}": 1, f"evaluate imitation {long}": 1}


def test_a_tracking_server_that_is_down_loses_nothing(project, tmp_path):
    uri = f"http://127.0.0.1:{(port := free_port())}"
    project.edit({"agents.bcq.per_dataset": {"imitation": {"phi": 0.2}}})
    assert "warning: MLflow did not take some runs" in project.run(
        "dvc repro", MLFLOW_TRACKING_URI=uri
    )
    project.run("git checkout params.yaml")  # the results that were not sent leave the workspace
    server = project.start(f"offrl ui --port {port}")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening)
        assert "warning" not in project.run("dvc repro", MLFLOW_TRACKING_URI=uri)
        runs = project.runs(uri)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
    assert len(runs) == RUNS + 2 and all("true_value" in run.data.metrics for run in runs)
    assert not list(project.path.glob(".offrl/outbox/*"))


@pytest.mark.parametrize("what", ["params", "code"])
def test_an_edit_while_a_stage_runs_is_never_cached_under_the_new_inputs(project, what):
    project.edit({"agents.bcq.updates": 3000, "compute.checkpoint_seconds": 0})
    lock, source = (project.path / "dvc.lock").read_text(), project.path / "offrl/blocks/vae.py"
    original = source.read_text()
    running = project.start("dvc repro train@imitation-bcq")
    wait_until(lambda: any(project.path.glob(".offrl/jobs/*/checkpoint-*")))
    if what == "params":
        project.edit({"agents.bcq.phi": 0.3})
    else:
        source.write_text(original + "EDITED = True\n")
    assert "changed while this stage ran" in running.communicate()[0] and running.returncode
    assert (project.path / "dvc.lock").read_text() == lock

    project.edit({"agents.bcq.phi": 0.05})
    source.write_text(original)
    assert "reused earlier work" in project.run("dvc repro train@imitation-bcq")


def test_another_version_of_a_package_does_not_leave_results_looking_current(project):
    (found := project.path / "site" / "mujoco-9.9.dist-info").mkdir(parents=True)
    (found / "METADATA").write_text("Name: mujoco\nVersion: 9.9\n")
    upgraded = {"PYTHONPATH": str(found.parent)}
    assert jobs_run(project.run("dvc repro behave", **upgraded)) == {"behave expert": 1}


def test_an_unsafe_name_never_reaches_the_shell(project):
    project.edit({"agents.$(touch pwned)": {"algorithm": "bc"}})
    assert "rename '$(touch pwned)'" in project.run("dvc repro train", fails=True)
    assert not (project.path / "pwned").exists()
