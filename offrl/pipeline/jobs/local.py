"""Workers on this machine: a process for each job, so that one's crash spares the others."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from offrl.core.memory import memory_limit
from offrl.pipeline.jobs.job import Context, Job, Message, execute
from offrl.pipeline.jobs.processes import PROCESSES, kill_family, start_child

WORKER_MEMORY = 400_000_000
CARD_MEMORY = 1_500_000_000  # for a CUDA context, the networks and their graphs
_TASKS: list[Callable[[], Any]] = []


def cores() -> int:
    """Those that this process may use, under CPU affinity and a container's quota."""
    import joblib

    return joblib.cpu_count()


def in_parallel(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """In forks, so that the items need not be picklable."""
    if PROCESSES.get_start_method() != "fork":
        return list(map(function, items))
    _TASKS[:] = [partial(function, item) for item in items]
    with ProcessPoolExecutor(min(cores(), len(items), 8), PROCESSES) as pool:
        return list(pool.map(_task, range(len(items))))


def _task(number: int) -> Any:
    return _TASKS[number]()


def automatic_workers(jobs: Sequence[Job], core_count: int) -> int:
    core_count = max(1, core_count // max(job.threads for job in jobs))
    # Three jobs sharing two cores end sooner than two jobs and then one.
    rounds = max(1, len(jobs) // core_count)
    even = math.ceil(len(jobs) / rounds)
    shared = sum({given.digest: given.size for j in jobs for given in j.inputs.values()}.values())
    each = WORKER_MEMORY + max(job.memory for job in jobs)
    return max(1, min(even, int((0.8 * memory_limit() - shared) // each)))


def card_slots(jobs: Sequence[Job], cards: Mapping[str, int]) -> list[str]:
    """A card's name once for each job that it has room for. Each job has its own buffer there."""
    data = max(sum(given.size for given in job.inputs.values()) for job in jobs)
    room = {name: int(0.9 * free // (CARD_MEMORY + data)) for name, free in cards.items()}
    return [
        name for turn in range(max(room.values(), default=0)) for name in room if turn < room[name]
    ]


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
        device = min(self.devices, key=lambda name: load[name] / self.devices.count(name))
        device = "cpu" if job.device == "cpu" else device
        receiver, sender = PROCESSES.Pipe(duplex=False)
        arguments = (
            job.function,
            job.settings,
            inputs,
            Context(device, checkpoint, job.code.modules),
            self.seconds,
        )
        self._workers[receiver] = _Worker(job, start_child(_work, sender, *arguments), device)
        sender.close()

    def poll(self, timeout: float) -> Iterator[tuple[Job, Message]]:
        ready: list[Any] = wait(list(self._workers), timeout)
        for receiver in ready:
            job, process, _ = self._workers[receiver]
            try:
                message = receiver.recv()
            except EOFError, OSError:
                process.join()
                hint = "; it may have run out of memory" if process.exitcode == -9 else ""
                message = Message(error=f"its process died with exit code {process.exitcode}{hint}")
            if message.finished or message.error:
                self._stop(receiver)
            yield job, message

    def close(self) -> None:
        for receiver in list(self._workers):
            self._stop(receiver)

    def _stop(self, receiver: Connection) -> None:
        process = self._workers.pop(receiver).process
        assert process.pid
        kill_family(process.pid)
        process.kill()
        process.join()
        receiver.close()


def _work(sender: Connection, *arguments: Any) -> None:
    if hasattr(os, "register_at_fork"):
        # An environment's own child would hold the pipe open, and hide this worker's death.
        os.register_at_fork(after_in_child=sender.close)
    for message in execute(*arguments):
        sender.send(message)
