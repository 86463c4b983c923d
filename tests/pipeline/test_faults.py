"""Kills, a full disk and a lost Ray node all end in the results of a run that was never stopped.

OFFRL_KILLS sets how many random moments are tried.
"""

import contextlib
import os
import random
import secrets
import shutil
import signal
import sys
import tempfile
import time

import psutil
import pytest

from tests.project import TINY, Project, free_port, jobs_run, wait_until

pytestmark = pytest.mark.xdist_group("faults")
KILLS = int(os.environ.get("OFFRL_KILLS", 5))
RAY_ACCESS = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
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
    "compute": {"workers": 2, "device": "cpu", "checkpoint_seconds": 0.1},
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


def interrupt(process, how):
    if how == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    elif how == "everything":
        os.killpg(process.pid, signal.SIGKILL)
    elif how == "dvc":
        process.kill()
    else:  # the stage's own process, or its first worker
        family = sorted(psutil.Process(process.pid).children(True), key=psutil.Process.create_time)
        for victim in family[: 1 if how == "stage" else 2][-1:]:
            victim.kill()


@pytest.mark.parametrize("series", range(max(1, KILLS // 5)))
def test_kills_at_random_moments(undisturbed, tmp_path, series):
    """A kill in each of five stages: at any time in its start-up, or in the middle of its jobs."""
    rng, project = random.Random(series), Project.create(tmp_path, PARAMS)

    def checkpoints():
        return [path.name for path in project.path.glob(".offrl/jobs/*/checkpoint-*")]

    stages = ["behave", "collect", "train", "evaluate", "publish"]
    ways = rng.sample(["Ctrl-C", "everything", "dvc", "stage", "worker"], 5)
    for stage, how in zip(stages, ways, strict=True):
        process = project.start(f"dvc repro {stage}", PYTHONUNBUFFERED="1")
        assert any(line.startswith(f"> python -m offrl {stage}") for line in process.stdout)
        if stage != "publish" and rng.random() < 0.8:
            wait_until(lambda: checkpoints() or process.poll() is not None)  # noqa: B023
            time.sleep(undisturbed.seconds * rng.uniform(0, 0.01))
        else:
            time.sleep(undisturbed.seconds * rng.uniform(0, 0.07))
        print(stage, how, checkpoints())
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            interrupt(process, how)
        process.communicate(timeout=120)
        wait_until(lambda: not processes_in(project.path), seconds=10)
    project.run("dvc repro")
    assert_same_outcome(project, undisturbed)


@pytest.fixture
def ray_nodes(tmp_path):
    """Starts nodes on loopback, away from the project, so that they cannot lean on its files."""
    outside, started = Project(tmp_path), []
    short = tempfile.mkdtemp(prefix="ray")  # socket paths must be short
    # Without this file, a head node asks cloud metadata services where it is, reporting or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 1")
    outside.environment |= {
        **RAY_ACCESS,
        "HOME": str(tmp_path),
        "PYTHONUNBUFFERED": "1",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "1000",
    }

    def start(port):
        # Ray would swap 127.0.0.1 for the machine's outward address.
        address = f"--node-ip-address=127.0.0.{2 + len(started)}"
        head = f"--head --port={port} --include-dashboard=false --temp-dir={short}"
        role = f"--address=127.0.0.2:{port}" if started else head
        size = "--num-cpus=1 --num-gpus=0 --object-store-memory=100000000"
        started.append(
            outside.start(f"ray start --block --disable-usage-stats {address} {role} {size}")
        )
        assert any("Ray runtime started" in line for line in started[-1].stdout)
        return psutil.Process(started[-1].pid)

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            kill_tree(psutil.Process(process.pid))
        process.wait()
    shutil.rmtree(short, ignore_errors=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the whole loopback range")
def test_a_ray_cluster_that_loses_a_node_gives_the_same_results(undisturbed, tmp_path, ray_nodes):
    project, port = Project.create(tmp_path / "project", PARAMS), free_port()
    compute = {"workers": "auto", "ray_address": f"127.0.0.2:{port}"}
    project.edit({"compute": PARAMS["compute"] | compute})
    assert "cannot reach a Ray cluster" in project.run("dvc repro", fails=True)

    _, second = ray_nodes(port), ray_nodes(port)

    def second_node_is_at_work():
        assert running.poll() is None, running.stdout.read()
        with contextlib.suppress(psutil.Error):
            return any("_run_job" in " ".join(p.cmdline()) for p in second.children(True))

    running = project.start("dvc repro", **RAY_ACCESS)
    wait_until(
        lambda: second_node_is_at_work() and any(project.path.glob(".offrl/*/*/checkpoint-*"))
    )
    kill_tree(second)
    output = running.communicate(timeout=600)[0]
    assert running.returncode == 0, output
    assert jobs_run(output)["train imitation bcq"] == 4  # its sibling's jobs too
    assert project.digests() == undisturbed.digests()


def kill_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
