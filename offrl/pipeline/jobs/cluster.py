"""Workers on a Ray cluster, with no shared file system.

A job is one task, which streams its messages to the driver. When its node is lost, the driver
starts it again from the last checkpoint.
"""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from offrl.core.errors import UserError, needs_extra
from offrl.core.settings import Settings
from offrl.pipeline.jobs.code import NUMERICS_AND_SIMULATORS, copy_sources, versions
from offrl.pipeline.jobs.job import Context, Function, Job, Message, execute

with needs_extra("ray"):
    import ray

_RETRIES = 10


class _Task(NamedTuple):
    job: Job
    inputs: dict[str, Any]
    checkpoint: bytes | None
    losses: int = 0  # of a node, since that checkpoint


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
        self._card_share = min(1.0, max(0.25, gpus / cpus))
        self._remote = ray.remote(num_cpus=1, max_retries=0)(_run_job)
        self._running: dict[Any, _Task] = {}

    def share(self, value: Any) -> Any:
        """Ray copies an object to each node once, and its tasks there map the same memory."""
        return ray.put(value)

    def start(self, job: Job, inputs: dict[str, Any], checkpoint: bytes | None) -> None:
        self._submit(_Task(job, inputs, checkpoint))

    def _submit(self, task: _Task) -> None:
        job, expected = task.job, versions(NUMERICS_AND_SIMULATORS)
        device = "cpu" if job.device == "cpu" else self.device
        remote = self._remote.options(num_gpus=self._card_share if device == "cuda" else 0)
        context = Context(device, task.checkpoint, job.code.modules)
        arguments = job.function, job.settings, expected, context, self.seconds
        self._running[remote.remote(*arguments, **task.inputs)] = task

    def poll(self, timeout: float) -> Iterator[tuple[Job, Message]]:
        for stream in ray.wait(list(self._running), timeout=timeout)[0]:
            # It goes back in at the end of the line, so that every job is heard in turn.
            task = self._running.pop(stream)
            try:
                message = ray.get(next(stream))
            except ray.exceptions.RayError as error:
                ray.cancel(stream, force=True)
                if task.losses < _RETRIES and not isinstance(error, ray.exceptions.RayTaskError):
                    self._submit(task._replace(losses=task.losses + 1))
                    continue
                message = Message(error=f"Ray gave up on it: {error}")
            if message.checkpoint:
                task = task._replace(checkpoint=message.checkpoint, losses=0)
            if not (message.finished or message.error):
                self._running[stream] = task
            yield task.job, message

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
            modules = {m for job in jobs for m in (job.function.__module__, *job.code.modules)}
            files = {name: path for job in jobs for name, path in job.code.files.items()}
            copy_sources({__name__, *modules}, files, Path(folder))
            os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
            ray.init(address, runtime_env={"working_dir": folder}, logging_level=logging.ERROR)
    except ray.exceptions.RayError as error:
        raise UserError(f"compute.ray_address: Ray refused the connection: {error}") from error
    except (OSError, ValueError) as error:
        raise UserError(
            f"compute.ray_address: cannot reach a Ray cluster at {address} ({error}); "
            "start one with `ray start --head`, or remove the address to run here"
        ) from error


def _run_job(
    function: Function,
    settings: Settings,
    expected: dict[str, str],
    context: Context,
    seconds: float,
    **inputs: Any,
) -> Iterator[Message]:
    if (found := versions(NUMERICS_AND_SIMULATORS)) != expected:
        yield Message(error=f"node {socket.gethostname()} has {found}; the driver has {expected}")
    else:
        yield from execute(function, settings, inputs, context, seconds)
