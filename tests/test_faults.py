"""Kills, a full disk and a lost Ray node all end in the results of a run that was never stopped.

OFFRL_KILLS sets how many random moments are tried.
"""

import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import time

import psutil
import pytest

from tests.project import BIN, TINY, Project, free_port, jobs_run, wait_until

pytestmark = pytest.mark.xdist_group("faults")
KILLS = int(os.environ.get("OFFRL_KILLS", 4))
PARAMS = TINY | {
    "behaviors": {"expert": TINY["behaviors"]["expert"] | {"steps": 2000, "prioritized": True}},
    "datasets": {
        "imitation": TINY["datasets"]["imitation"] | {"steps": 6000, "growing": True, "noise": 0.2}
    },
    "agents": {
        "bcq": TINY["agents"]["bcq"] | {"prioritized": True},
        "td3_bc": {"algorithm": "td3_bc", "hidden": [8]},
    },
    "train": {"updates": 1500, "snapshots": 4},
    "evaluate": {"episodes": 4, "value_pairs": 20},
    "compute": {"workers": 2, "device": "cpu", "checkpoint_seconds": 0.2},
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """On one worker, which must make no difference either."""
    params = PARAMS | {"compute": {"workers": 1, "device": "cpu"}}
    project = Project.create(tmp_path_factory.mktemp("undisturbed"), params)
    began = time.monotonic()
    project.run("dvc repro")
    project.seconds = time.monotonic() - began
    return project


def processes_in(folder):
    found = psutil.process_iter(["cwd", "status"])
    return [p for p in found if p.info["cwd"] == str(folder) and p.info["status"] != "zombie"]


def assert_same_outcome(project, undisturbed):
    assert project.digests() == undisturbed.digests()
    runs, client = project.runs(), project.client()
    assert sorted(r.info.run_name for r in runs) == sorted(
        r.info.run_name for r in undisturbed.runs()
    )
    for run in runs:
        assert run.info.status == "FINISHED" and "true_value" in run.data.metrics
        steps = sorted(m.step for m in client.get_metric_history(run.info.run_id, "critic_loss"))
        assert len(steps) == len(set(steps)) >= 15


def interrupt(project, process, how):
    if how == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    elif how == "everything":
        os.killpg(process.pid, signal.SIGKILL)
    elif how == "dvc":
        process.kill()
    else:  # the stage's own process, or its youngest worker
        for victim in psutil.Process(process.pid).children(recursive=True)[
            :: 1 if how == "stage" else -1
        ][:1]:
            victim.kill()
    process.communicate(timeout=120)
    wait_until(lambda: not processes_in(project.path), seconds=10)


@pytest.mark.parametrize("series", range(max(1, KILLS // 4)))
def test_kills_at_random_moments(undisturbed, tmp_path, series):
    """Four kills a series, each in the course of another stage."""
    rng, project = random.Random(series), Project.create(tmp_path, PARAMS)
    stages = ["behave", "collect", "train", "evaluate", "report", "publish"]
    for stage in sorted(rng.sample(stages, 4), key=stages.index):
        process = project.start("dvc repro", PYTHONUNBUFFERED="1")
        assert any(line.startswith(f"> python -m pipeline {stage}") for line in process.stdout)
        time.sleep(undisturbed.seconds * rng.uniform(0.02, 0.1))
        how = rng.choice(["Ctrl-C", "everything", "dvc", "stage", "worker"])
        print(stage, how, [path.name for path in project.path.glob(".offrl/jobs/*/checkpoint-*")])
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            interrupt(project, process, how)
    project.run("dvc repro")
    assert_same_outcome(project, undisturbed)


@pytest.mark.skipif(sys.platform != "linux", reason="it starts Ray on Linux's loopback")
def test_a_ray_cluster_that_loses_a_node_gives_the_same_results(undisturbed, tmp_path):
    project, port = undisturbed.copy(tmp_path / "project"), free_port()
    for made in (".offrl/jobs", ".dvc/cache", "data/runs", "data/evaluations/imitation"):
        shutil.rmtree(project.path / made)
    project.edit(
        {"compute": PARAMS["compute"] | {"workers": "auto", "ray_address": f"127.0.0.1:{port}"}}
    )
    assert "cannot reach a Ray cluster" in project.run("dvc repro", fails=True)

    # The nodes start elsewhere, so that they cannot lean on the project's files.
    nodes, short = Project(tmp_path), tempfile.mkdtemp(prefix="ray")  # socket paths must be short
    project.environment |= (
        local := {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    )
    nodes.environment |= local | {
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "0",
    }
    node = f"{BIN}/ray start --block --num-cpus=1 --node-ip-address=127.0.0.1 --disable-usage-stats --object-store-memory=100000000"
    started = []
    try:
        for options in (
            f"--head --port={port} --include-dashboard=false --temp-dir={short}",
            f"--address=127.0.0.1:{port}",
        ):
            started.append(nodes.start(f"{node} {options}", PYTHONUNBUFFERED="1"))
            assert any("Ray runtime started" in line for line in started[-1].stdout)
        running = project.start("dvc repro")
        second = psutil.Process(started[1].pid)

        def second_node_is_at_work():
            with contextlib.suppress(psutil.Error):
                return any("_run_stretch" in " ".join(p.cmdline()) for p in second.children(True))

        wait_until(
            lambda: (
                any(project.path.glob(".offrl/jobs/*/checkpoint-*")) and second_node_is_at_work()
            )
        )
        kill_tree(second)
        output = running.communicate(timeout=600)[0]
    finally:
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill_tree(psutil.Process(process.pid))
            process.wait()
        shutil.rmtree(short, ignore_errors=True)
    assert running.returncode == 0, output
    assert jobs_run(output) == {"train imitation bcq": 4, "evaluate imitation bcq": 4}
    assert project.digests() == undisturbed.digests()


def kill_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
