import contextlib
import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from offrl.core.errors import UserError
from offrl.core.files import write_atomically
from offrl.core.settings import Settings
from offrl.pipeline.jobs import local
from offrl.pipeline.jobs.cleaning import job_folders, prune
from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.jobs.job import Code, Context, Input, Job, Message, Progress, execute
from offrl.pipeline.jobs.local import LocalPool, automatic_workers
from offrl.pipeline.jobs.progress import ProgressMeter
from offrl.pipeline.jobs.runner import run_jobs
from tests.project import wait_until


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
        yield Progress(
            number, 5, {str(number): b"x"}, save=lambda number=number: str(number).encode()
        )
    yield Progress(5, 5, {"began": str(first).encode()})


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


def test_the_fingerprint_follows_settings_data_and_code():
    variants = [job(), job(name="b"), *(job({"data": Input(d, list)}) for d in "xy")]
    variants.append(replace(job(), code=Code("edited")))
    assert len({variant.fingerprint for variant in variants}) == 5
    assert job().fingerprint == job().fingerprint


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


def with_a_child(settings, context):
    """As an environment that runs its simulator in a process of its own."""
    (child := multiprocessing.Process(target=time.sleep, args=(60,))).start()
    yield Progress(1, 5, {"child": str(child.pid).encode()})
    yield from count(settings, context)


@pytest.mark.parametrize("fault", ["crash", ""])
def test_a_workers_children_neither_hide_its_death_nor_outlive_it(tmp_path, fault):
    began, parent = time.monotonic(), replace(job(fault=fault), function=with_a_child)
    assert bool(run(tmp_path, parent)) == bool(fault) and time.monotonic() - began < 50
    child = int((JobFolder(tmp_path, parent.fingerprint).result / "child").read_text())
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: psutil.Process(child).status() == "zombie", seconds=5)


def test_a_child_ends_with_its_parent_even_where_getppid_does_not_change():
    parent = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    script = "from offrl.pipeline.jobs.processes import *\n"
    script += f"exit_with({parent.pid}); print(flush=True); time.sleep(60)"
    child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE)
    child.stdout.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.6)
    parent.communicate(b"\n")
    assert child.wait(20) == 1


def test_an_input_that_cannot_be_loaded_fails_only_its_own_job(tmp_path):
    broken = job({"data": Input("x", (tmp_path / "missing").read_bytes)})
    assert run(tmp_path, broken, job()).keys() == {broken.fingerprint}
    assert JobFolder(tmp_path, job().fingerprint).is_finished()


def test_checkpoints_of_an_abandoned_attempt_do_not_evict_new_ones(tmp_path):
    folder = JobFolder(tmp_path, "job")
    folder.resume()
    for done in (800, 900, 100):
        folder.record(Message(done, 1000, checkpoint=str(done).encode()))
    assert folder.resume() == b"100"


def test_a_file_is_synced_while_open_for_writing_as_windows_demands(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(descriptor, b""))
    write_atomically(tmp_path / "file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole"


@pytest.mark.parametrize(("megabytes", "saved"), [(1, [30, 60, 90, 120]), (100, [30, 90])])
def test_a_large_checkpoint_is_written_less_often(monkeypatch, megabytes, saved):
    now = [1000]

    def ticking(settings, context):
        for second in range(0, 130, 10):
            now[0] = 1000 + second
            yield Progress(second, 120, save=lambda: bytes(megabytes * 10**6))

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    messages = execute(ticking, Counting(), {}, Context(), 30)
    assert [message.done for message in messages if message.checkpoint] == saved


def test_the_time_left_counts_jobs_that_are_done_in_one_piece(monkeypatch, capsys):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    meter = ProgressMeter("picking", 3)
    meter.update("a", 0.999)
    monkeypatch.setattr(time, "monotonic", lambda: 20)
    meter.update("a", 1)
    assert "1 of 3 jobs done, about 40 s left" in capsys.readouterr().out
