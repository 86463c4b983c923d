"""Gets a stage's jobs done: from earlier work where there is any, else on a pool of workers."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from pipeline.blocks.kernels import use_one_thread
from pipeline.core.errors import UserError
from pipeline.jobs.cleaning import remove_idle
from pipeline.jobs.folder import JobFolder
from pipeline.jobs.job import Job, Report
from pipeline.jobs.local import LocalPool, automatic_workers, cores
from pipeline.jobs.progress import duration
from pipeline.jobs.runner import Pool, run_jobs
from pipeline.stages.inputs import InputGuard
from pipeline.storage import layout
from pipeline.storage.params import Compute

Listener = Callable[[Job, Report], None]


def folder_of(job: Job) -> JobFolder:
    return JobFolder(layout.jobs(), job.fingerprint)


def complete(
    title: str,
    jobs: Sequence[Job],
    siblings: Iterable[Callable[[], Sequence[Job]]],
    compute: Compute,
    guard: InputGuard,
    listen: Listener = lambda job, report: None,
) -> None:
    """Afterwards every job's folder holds its result.

    DVC runs one stage at a time. So where workers would be idle, the unfinished jobs of the
    sibling stages run too, and those stages later find them done.
    """
    recompute = bool(os.environ.get("OFFRL_RECOMPUTE"))
    remove_idle(map(folder_of, jobs if recompute else ()))
    own = [job for job in jobs if recompute or not recover(job)]
    if not own:
        print(f"{title}: reused earlier work", flush=True)
        return
    others: list[Job] = []
    room = compute.workers if compute.workers != "auto" else cores()
    if not recompute and (compute.ray_address or room > len(jobs)):
        for build in siblings:
            with contextlib.suppress(UserError, OSError):  # its inputs are not there yet
                others += [job for job in build() if not recover(job)]
    todo = list({job.fingerprint: job for job in [*own, *others]}.values())
    guard.check()  # the code that the fingerprints name is the code that was imported
    began = time.monotonic()
    errors = run_jobs(title, todo, layout.jobs(), _pool(todo, compute), listen)
    if failed := [
        f"{job.label}: {errors[job.fingerprint]}" for job in own if job.fingerprint in errors
    ]:
        raise UserError("\n".join([*failed, "Work that finished is kept for the next run."]))
    ran = f"ran {len(todo)} job{'s' * (len(todo) > 1)} in {duration(time.monotonic() - began)}"
    print(f"{title}: {ran}", flush=True)


def recover(job: Job) -> bool:
    """Whether the result is at hand: in the job's folder, the workspace or DVC's cache."""
    folder = folder_of(job)
    if not folder.try_lock():
        return False
    try:
        found = folder.is_finished() or any(
            folder.adopt(functools.partial(read, job.output)) for read in (_from_disk, _from_dvc)
        )
        if found:
            folder.claim(job)
        return found
    finally:
        folder.unlock()


def _from_disk(output: Path, name: str) -> bytes:
    return (output / name).read_bytes()


def _from_dvc(output: Path, name: str) -> bytes:
    """DVC deletes a stage's outputs before it runs, but its lock still leads to pulled ones."""
    lock = Path("dvc.lock")
    tracked = {f"path: {path.as_posix()}\n" for path in (output, output.parent)}
    if not lock.exists() or not any(line in lock.read_text() for line in tracked):
        raise FileNotFoundError(output)
    try:
        return _dvc_files().read_bytes((output / name).as_posix())
    except Exception as error:  # any fault, a remote's too, only means doing the work again
        raise FileNotFoundError(output) from error


@functools.cache
def _dvc_files() -> Any:
    from dvc.api import DVCFileSystem

    return DVCFileSystem(".")


def _pool(jobs: Sequence[Job], compute: Compute) -> Pool:
    workers = None if compute.workers == "auto" else compute.workers
    if compute.ray_address:
        from pipeline.jobs.cluster import RayPool

        address, seconds = compute.ray_address, compute.checkpoint_seconds
        return RayPool(address, workers, compute.device, seconds, jobs)
    use_one_thread()  # a thread pool would not survive the fork
    capacity = workers or automatic_workers(jobs, cores())
    return LocalPool(capacity, local_devices(compute), compute.checkpoint_seconds)


def local_devices(compute: Compute) -> list[str]:
    # Counting cards does not start CUDA, which a forked worker could not then use.
    cards = 0 if compute.device == "cpu" else torch.cuda.device_count()
    if compute.device == "cuda" and not cards:
        raise UserError("params.yaml: compute.device: torch sees no CUDA device here; use auto")
    return [f"cuda:{index}" for index in range(cards)] or ["cpu"]
