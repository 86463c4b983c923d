"""Workers on a Ray cluster, with no shared file system.

A job runs as a chain of tasks, each from one checkpoint to the next. Every task is a pure function
of its arguments, so when a node is lost, Ray's own retry repeats just that stretch elsewhere.
"""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pipeline.core.errors import UserError, needs_extra
from pipeline.core.settings import Settings
from pipeline.jobs.code import copy_sources
from pipeline.jobs.job import Context, Function, Job, Report, Stack, execute

with needs_extra("ray"):
    import ray

_RETRIES = 10


class RayPool:
    def __init__(
        self,
        address: str,
        workers: int | None,
        device: str,
        checkpoint_seconds: float,
        jobs: Sequence[Job],
    ) -> None:
        _connect(address, jobs)
        self.seconds, resources = checkpoint_seconds, ray.cluster_resources()
        gpus, cpus = resources.get("GPU", 0), resources.get("CPU", 1)
        if device == "cuda" and not gpus:
            raise UserError("compute.device is cuda, but the Ray cluster has no GPU")
        self.device = "cuda" if gpus and device != "cpu" else "cpu"
        # Ray queues what does not fit, and an autoscaler sees the demand.
        self.capacity = workers or len(jobs)
        # These networks fill only a little of a card, so up to four jobs share one.
        share = min(1.0, max(0.25, gpus / cpus)) if self.device == "cuda" else 0
        self._task = ray.remote(num_cpus=1, num_gpus=share, max_retries=_RETRIES)(_run_stretch)
        self._running: dict[Any, tuple[Job, dict[str, Any]]] = {}

    def share(self, value: Any) -> Any:
        """Ray copies an object to each node once, and its tasks there map the same memory."""
        return ray.put(value)

    def start(self, job: Job, inputs: dict[str, Any], checkpoint: bytes | None) -> None:
        context = Context(self.device, checkpoint)
        arguments = job.function, job.settings, job.stack, context, self.seconds
        self._running[self._task.remote(*arguments, **inputs)] = job, inputs

    def poll(self, timeout: float) -> Iterator[tuple[Job, Report]]:
        for task in ray.wait(list(self._running), timeout=timeout)[0]:
            job, inputs = self._running.pop(task)
            try:
                reports = ray.get(task)
            except ray.exceptions.RayError as error:
                reports = [Report(error=f"Ray gave up on it: {error}")]
            if not (reports[-1].finished or reports[-1].error):
                self.start(job, inputs, reports[-1].checkpoint)
            yield from ((job, report) for report in reports)

    def close(self) -> None:
        ray.shutdown()


def _connect(address: str, jobs: Sequence[Job]) -> None:
    try:
        if address != "auto":
            # Ray itself would go on trying for minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((place.hostname, place.port or 6379), timeout=5).close()
        with tempfile.TemporaryDirectory() as folder:
            # The nodes run the driver's code, not a copy that they may have installed.
            modules = {__name__, *(module for job in jobs for module in job.stack.modules)}
            copy_sources(modules, Path(folder))
            os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
            ray.init(address, runtime_env={"working_dir": folder}, logging_level=logging.ERROR)
    except ray.exceptions.RayError as error:
        raise UserError(f"compute.ray_address: Ray refused the connection: {error}") from error
    except (OSError, ValueError) as error:
        raise UserError(
            f"compute.ray_address: cannot reach a Ray cluster at {address} ({error}); "
            "start one with `ray start --head`, or remove the address to run here"
        ) from error


def _run_stretch(
    function: Function,
    settings: Settings,
    stack: Stack,
    context: Context,
    seconds: float,
    **inputs: Any,
) -> list[Report]:
    here = Stack.here(stack.modules, tuple(stack.versions))
    if here != stack:
        mismatch = f"node {socket.gethostname()} has {here.versions} and code {here.code}"
        return [Report(error=f"{mismatch}; the driver has {stack.versions} and {stack.code}")]
    reports = []
    for report in execute(function, settings, inputs, context, seconds):
        reports.append(report)
        if report.checkpoint:
            break
    return reports
