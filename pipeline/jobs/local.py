"""Workers on this machine: a process for each job, so that one's crash spares the others."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from pipeline.core.memory import memory_limit
from pipeline.jobs.job import Context, Job, Report, execute

# A forked worker starts at once, and shares the driver's buffers instead of copying them.
PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
WORKER_MEMORY = 400_000_000


def cores() -> int:
    """Those that this process may use, under CPU affinity and a container's quota."""
    import joblib

    return joblib.cpu_count()


def automatic_workers(jobs: Sequence[Job], core_count: int) -> int:
    # Three jobs sharing two cores end sooner than two jobs and then one.
    rounds = max(1, len(jobs) // core_count)
    even = math.ceil(len(jobs) / rounds)
    shared = sum({given.digest: given.size for j in jobs for given in j.inputs.values()}.values())
    each = WORKER_MEMORY + max(job.memory for job in jobs)
    return max(1, min(even, int((0.8 * memory_limit() - shared) // each)))


def start_child(target: Callable[..., None], *args: Any) -> BaseProcess:
    """A process that ends when this one does, however this one ends."""
    process = PROCESSES.Process(target=_as_child, args=(os.getpid(), target, *args))
    process.start()
    return process


def _as_child(parent: int, target: Callable[..., None], *args: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what Ctrl-C does
    exit_with(parent)
    target(*args)


def exit_with(parent: int) -> None:
    def watch() -> None:
        pause = threading.Event()
        while os.getppid() == parent:
            pause.wait(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Worker(NamedTuple):
    job: Job
    process: BaseProcess
    device: str


class LocalPool:
    def __init__(self, capacity: int, devices: Sequence[str], checkpoint_seconds: float) -> None:
        self.capacity, self.devices, self.seconds = capacity, devices, checkpoint_seconds
        self._workers: dict[Any, _Worker] = {}

    def share(self, value: Any) -> Any:
        return value

    def start(self, job: Job, inputs: dict[str, Any], checkpoint: bytes | None) -> None:
        load = Counter(worker.device for worker in self._workers.values())
        device = min(self.devices, key=load.__getitem__)
        receiver, sender = PROCESSES.Pipe(duplex=False)
        arguments = job.function, job.settings, inputs, Context(device, checkpoint), self.seconds
        self._workers[receiver] = _Worker(job, start_child(_work, sender, *arguments), device)
        sender.close()

    def poll(self, timeout: float) -> Iterator[tuple[Job, Report]]:
        ready: list[Any] = wait(list(self._workers), timeout)
        for receiver in ready:
            job, process, _ = self._workers[receiver]
            try:
                report = receiver.recv()
            except (EOFError, OSError):
                process.join()
                hint = "; it may have run out of memory" if process.exitcode == -9 else ""
                report = Report(error=f"its process died with exit code {process.exitcode}{hint}")
            if report.finished or report.error:
                self._stop(receiver)
            yield job, report

    def close(self) -> None:
        for receiver in list(self._workers):
            self._stop(receiver)

    def _stop(self, receiver: Connection) -> None:
        process = self._workers.pop(receiver).process
        process.kill()
        process.join()
        receiver.close()


def _work(sender: Connection, *arguments: Any) -> None:
    for report in execute(*arguments):
        sender.send(report)
