import errno
import os
import signal
import time
from pathlib import Path

import pytest

from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.jobs import local
from pipeline.jobs.cleaning import job_folders, prune
from pipeline.jobs.code import code_digest, source_files
from pipeline.jobs.folder import JobFolder
from pipeline.jobs.job import Input, Job, Step
from pipeline.jobs.local import LocalPool, automatic_workers
from pipeline.jobs.runner import run_jobs
from pipeline.storage.names import read_yaml
from tests.project import ROOT


class Counting(Settings):
    name: str = "a"
    fault: str = ""


def count(settings, context):
    """To five, with a file for each number, and one that says where it began."""
    first = int(context.checkpoint or 0) + 1
    for number in range(first, 6):
        if number == 3 and settings.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 3 and settings.fault == "refuse":
            raise UserError("no")
        yield Step(number, 5, {str(number): b"x"}, save=lambda number=number: str(number).encode())
    yield Step(5, 5, {"began": str(first).encode()})


def job(inputs=None, **settings):
    return Job("label", Path(), count, Counting(**settings), inputs or {})


def run(root, *jobs):
    return run_jobs("test", jobs, root, LocalPool(2, ["cpu"], 0), lambda *_: None)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A job whose disk filled up while its fourth checkpoint was being written."""
    write = Path.write_bytes

    def until_full(path, data):
        if "checkpoint-000000000004" in path.name:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", until_full)
        run(tmp_path, job())
    return JobFolder(tmp_path, job().fingerprint)


@pytest.mark.parametrize(
    ("damaged", "began"),
    [(None, "4"), ("checkpoint-000000000003", "3"), ("result/3", "3"), ("result/1", "1")],
)
def test_a_job_resumes_from_its_newest_sound_checkpoint(interrupted, tmp_path, damaged, began):
    assert not interrupted.is_finished() and not list(tmp_path.rglob("*.partial"))
    if damaged:
        (interrupted.path / damaged).write_bytes(
            (interrupted.path / damaged).read_bytes()[:-1] + b"9"
        )
    assert run(tmp_path, job()) == {}
    assert (interrupted.result / "began").read_text() == began
    assert interrupted.is_finished() and not list(interrupted.path.glob("checkpoint-*"))


def test_another_jobs_checkpoint_is_never_resumed(interrupted, tmp_path):
    other = JobFolder(tmp_path, job(name="b").fingerprint)
    interrupted.path.rename(other.path)
    run(tmp_path, job(name="b"))
    assert (other.result / "began").read_text() == "1"


def test_a_damaged_result_is_neither_finished_nor_adopted(tmp_path):
    run(tmp_path, job())
    done, elsewhere = (
        JobFolder(root, job().fingerprint) for root in (tmp_path, tmp_path / "other")
    )
    assert elsewhere.adopt(lambda name: (done.result / name).read_bytes())
    (done.result / "2").write_bytes(b"")
    assert not done.is_finished()
    assert not elsewhere.adopt(lambda name: (done.result / name).read_bytes())


def test_one_jobs_failure_keeps_the_others_work(tmp_path):
    crashing, refusing, sound = job(fault="crash"), job(fault="refuse"), job()
    errors = run(tmp_path, crashing, refusing, sound)
    assert errors.keys() == {crashing.fingerprint, refusing.fingerprint}
    assert "exit code -9" in errors[crashing.fingerprint] and errors[refusing.fingerprint] == "no"
    assert JobFolder(tmp_path, sound.fingerprint).is_finished()


def test_the_fingerprint_follows_settings_data_and_code(tmp_path, monkeypatch):
    variants = [job(), job(name="b"), *(job({"data": Input(d, list)}) for d in "xy")]
    assert len({variant.fingerprint for variant in variants}) == 4
    assert job().fingerprint == job().fingerprint
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_env.py").write_text("import my_helper\nENTRY = 'my_world:World'\n")
    digests = set()
    for name in ("my_helper", "my_world"):
        (tmp_path / f"{name}.py").touch()
    for name in ("my_helper", "my_world", "unrelated"):
        digests.add(code_digest(["my_env"]))
        (tmp_path / f"{name}.py").write_text("edited = True\n")
    assert len(digests) == 3 and code_digest(["my_env"]) in digests


@pytest.mark.parametrize(
    ("stage", "work"),
    [
        ("behave", "behave"),
        ("collect", "rollout"),
        ("train", "train"),
        ("evaluate", "evaluate"),
        ("evaluate_behavior", "evaluate"),
    ],
)
def test_a_stages_deps_cover_the_code_that_its_jobs_run(stage, work):
    definition = read_yaml(ROOT / "dvc.yaml")["stages"][stage]
    deps = [Path(dep) for dep in definition.get("do", definition)["deps"]]
    for name in source_files([f"pipeline.work.{work}", "pipeline.algorithms.bcq"]):
        # How jobs are run and kept does not shape their results.
        if not name.startswith(
            ("pipeline/jobs/", "pipeline/__init__", "pipeline/storage/__init__")
        ):
            assert any(Path(name).is_relative_to(dep) for dep in deps), name
    assert not any(dep.is_relative_to("pipeline/reporting") for dep in deps)


def test_workers_fit_the_cores_and_the_memory(monkeypatch):
    monkeypatch.setattr(local, "memory_limit", lambda: 10**12)
    assert [automatic_workers([job()] * n, 2) for n in (1, 2, 3, 4, 40)] == [1, 2, 3, 2, 2]
    monkeypatch.setattr(local, "memory_limit", lambda: 2 * 10**9)
    assert automatic_workers([job({"data": Input("x", list, 700_000_000)})] * 40, 64) == 2


def test_old_folders_are_pruned_beyond_the_budget_unless_in_use(tmp_path):
    for name, days in {"new": 0, "old": 10, "older": 20, "running": 30}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(bytes(100))
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)
    running = JobFolder(tmp_path, "running")
    assert running.try_lock()
    prune(tmp_path, kept_bytes=150)
    running.unlock()
    assert [folder.fingerprint for folder in job_folders(tmp_path)] == ["new", "old", "running"]
