"""Gets a stage's jobs done: from earlier work where there is any, else on a pool of workers."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from offrl.core.errors import UserError, error_context
from offrl.engine.devices import usable_cards
from offrl.pipeline.config import layout
from offrl.pipeline.config.catalogue import STAGES
from offrl.pipeline.config.graph import Node
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.names import read_yaml
from offrl.pipeline.config.params import Compute, Params
from offrl.pipeline.jobs.cleaning import remove_idle
from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.jobs.job import Job, Message
from offrl.pipeline.jobs.local import LocalPool, automatic_workers, card_slots, cores
from offrl.pipeline.jobs.progress import duration
from offrl.pipeline.jobs.runner import Pool, run_jobs
from offrl.pipeline.stages.dispatch import module_of_stage
from offrl.pipeline.stages.guard import InputGuard

Listener = Callable[[Job, Message], None]


def folder_of(job: Job) -> JobFolder:
    return JobFolder(layout.jobs(), job.fingerprint)


def job_stages(params: Params) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Every stage that has jobs, as its kind and its names."""
    for stage, (sections, jobs, *_) in STAGES.items():
        for names in product(*(getattr(params, section) for section in sections)) if jobs else ():
            yield stage, names


def complete(
    grid: Grid,
    guard: InputGuard,
    listen: Listener = lambda job, message: None,
    prepare: Callable[[Job], None] = lambda job: None,
) -> list[Job]:
    """The stage's jobs. Afterwards each one's folder holds its result.

    DVC runs one stage at a time. So where workers would be idle, the unfinished jobs of the
    sibling stages run too, and those stages later find them done.
    """
    build, title = module_of_stage(guard.stage).jobs, " ".join([guard.stage, *guard.names])
    jobs: list[Job] = build(grid, *guard.names)
    compute = grid.params.compute
    recompute = bool(os.environ.get("OFFRL_RECOMPUTE"))
    remove_idle(map(folder_of, unfinished(jobs, lambda job: False) if recompute else ()))
    own = unfinished(jobs, (lambda job: False) if recompute else recover)
    if not own:
        print(f"{title}: {'reused earlier work' if jobs else 'nothing to do'}", flush=True)
        return jobs
    others: list[Job] = []
    room = compute.workers if compute.workers != "auto" else cores()
    if not recompute and (compute.ray_address or room > len(jobs)):
        for stage, names in job_stages(grid.params):
            with contextlib.suppress(
                Exception
            ):  # its inputs are missing, or its own stage will say
                siblings = build(grid, *names) if stage == guard.stage else []
                others += unfinished(siblings)
    todo = list({job.fingerprint: job for job in [*own, *others]}.values())
    guard.check_code()
    for job in () if recompute else todo:
        prepare(job)
    began = time.monotonic()
    errors = run_jobs(title, todo, layout.jobs(), _pool(todo, compute), listen)
    # Jobs that waited for one that failed have its error.
    failed = {errors[job.fingerprint]: job.label for job in own[::-1] if job.fingerprint in errors}
    if failed:
        lines = [f"{label}: {error}" for error, label in failed.items()]
        raise UserError("\n".join([*lines, "Work that finished is kept for the next run."]))
    ran = f"ran {len(todo)} job{'s' * (len(todo) > 1)} in {duration(time.monotonic() - began)}"
    print(f"{title}: {ran}", flush=True)
    return jobs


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


def unfinished(jobs: Iterable[Job], is_done: Callable[[Job], bool] = recover) -> list[Job]:
    """With those that they wait for, which come first."""
    found: dict[str, Job | None] = {}

    def visit(job: Job) -> None:
        if job.fingerprint not in found:
            for earlier in () if (done := is_done(job)) else job.after:
                visit(earlier)
            found[job.fingerprint] = None if done else job

    for job in jobs:
        visit(job)
    return [job for job in found.values() if job]


def earlier_file(output: Path, name: str) -> bytes | None:
    """What a stage wrote there when it last ran."""
    for read in (_from_disk, _from_dvc):
        with contextlib.suppress(OSError):
            return read(output, name)
    return None


def bring_up_to_date(grid: Grid, node: Node) -> None:
    """Runs the stages that make its `start_from` and `replay`, which DVC does not know it needs."""
    seen, unseen = map(grid.graph.upstream, grid.graph.inputs(node))
    if stages := [
        f"{kind}@{'-'.join(names)}" for kind, *names in unseen if (kind, *names) not in seen
    ]:
        command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item"]
        environment = {k: v for k, v in os.environ.items() if k != "OFFRL_RECOMPUTE"}
        if subprocess.run([*command, *stages], env=environment).returncode:
            raise UserError(f"it needs {', '.join(stages)}, of which one failed")


def _from_disk(output: Path, name: str) -> bytes:
    return (output / name).read_bytes()


def _from_dvc(output: Path, name: str) -> bytes:
    """DVC deletes a stage's outputs before it runs, but its lock still leads to pulled ones."""
    if _locked_outputs().isdisjoint([output, *output.parents]):
        raise FileNotFoundError(output)
    try:
        return _dvc_files().read_bytes((output / name).as_posix())
    except Exception as error:  # any fault, a remote's too, only means doing the work again
        raise FileNotFoundError(output) from error


@functools.cache
def _locked_outputs() -> set[Path]:
    stages = read_yaml(lock)["stages"] if (lock := Path("dvc.lock")).exists() else {}
    return {Path(out["path"]) for stage in stages.values() for out in stage.get("outs", [])}


@functools.cache
def _dvc_files() -> Any:
    from dvc.api import DVCFileSystem

    return DVCFileSystem(".")


def _pool(jobs: Sequence[Job], compute: Compute) -> Pool:
    workers = None if compute.workers == "auto" else compute.workers
    device = compute.device if any(job.device != "cpu" for job in jobs) else "cpu"
    if compute.ray_address:
        from offrl.pipeline.jobs.cluster import RayPool

        address, seconds = compute.ray_address, compute.checkpoint_seconds
        return RayPool(address, workers, device, seconds, jobs)
    torch.set_num_threads(1)  # a thread pool would not survive the fork
    capacity = workers or automatic_workers(jobs, cores())
    with error_context("params.yaml: compute"):
        cards = usable_cards(device)
    if not (slots := card_slots(jobs, cards)) and cards:
        if device == "cuda":
            raise UserError("no card has enough free memory for this data; use device: auto or cpu")
        print("using the CPU, because no card has enough free memory for this data", flush=True)
    return LocalPool(
        min(capacity, len(slots) or capacity), slots or ["cpu"], compute.checkpoint_seconds
    )
