"""Brings jobs to an end on a pool of workers, keeping each one's work in its folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.jobs.job import Job, Message, described
from offrl.pipeline.jobs.progress import ProgressMeter


class Pool(Protocol):
    capacity: int

    def share(self, value: Any) -> Any:
        """A loaded input, in the form that `start` takes."""

    def start(self, job: Job, inputs: dict[str, Any], checkpoint: bytes | None) -> None: ...

    def poll(self, timeout: float) -> Iterator[tuple[Job, Message]]: ...

    def close(self) -> None: ...


def run_jobs(
    title: str, jobs: Sequence[Job], root: Path, pool: Pool, listen: Callable[[Job, Message], None]
) -> dict[str, str]:
    """Returns the errors of those that failed, by fingerprint. The others still finish."""
    waiting = list({job.fingerprint: job for job in jobs}.values())
    unfinished = {job.fingerprint for job in waiting}
    running: dict[Job, JobFolder] = {}
    loaded: dict[str, Any] = {}
    errors: dict[str, str] = {}
    meter = ProgressMeter(title, len(waiting))

    def end(job: Job, error: str | None = None) -> bool:
        errors.update({job.fingerprint: error} if error else {})
        unfinished.remove(job.fingerprint)
        meter.update(job, 1)
        return True

    def try_to_start(job: Job) -> bool:
        earlier = {other.fingerprint for other in job.after}
        if not earlier.isdisjoint(unfinished):
            return False
        if faults := [errors[fingerprint] for fingerprint in earlier & errors.keys()]:
            return end(job, faults[0])
        folder = JobFolder(root, job.fingerprint)
        if not folder.try_lock():
            return False  # another experiment is doing this very job
        if folder.is_finished():
            folder.unlock()
            return end(job)
        try:
            for given in job.inputs.values():
                if given.digest not in loaded:
                    loaded[given.digest] = pool.share(given.load())
        except Exception as error:  # it is this job's fault alone, and may be a sibling's
            folder.unlock()
            return end(job, described(error))
        running[job] = folder
        folder.claim(job)
        inputs = {name: loaded[given.digest] for name, given in job.inputs.items()}
        pool.start(job, inputs, folder.resume())
        return True

    try:
        while waiting or running:
            for job in list(waiting):
                if len(running) < pool.capacity and try_to_start(job):
                    waiting.remove(job)
            needed = {given.digest for job in waiting for given in job.inputs.values()}
            for unneeded in loaded.keys() - needed:
                del loaded[unneeded]
            if not running:
                time.sleep(0.2 if waiting else 0)
                continue
            for job, message in pool.poll(timeout=1):
                running[job].record(message)
                listen(job, message)
                if message.finished or message.error:
                    running.pop(job).unlock()
                    end(job, message.error)
                else:
                    meter.update(job, 0.999 * message.done / message.total)
    finally:
        pool.close()
        meter.close()
        for folder in running.values():
            folder.unlock()
    return errors
