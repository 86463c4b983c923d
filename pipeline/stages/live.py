"""Training curves streamed to MLflow.

A process of its own sends them, so that a slow or dead server never holds up training. Whatever
it misses, `publish` fills in from the files.
"""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from pipeline.jobs.job import Job, Report
from pipeline.jobs.local import PROCESSES, start_child
from pipeline.storage.mlflow_store import tracking_lock
from pipeline.storage.params import Tracking
from pipeline.storage.records import run_info

_SEND_EVERY_SECONDS = 2
_GRACE_SECONDS = 3


@contextlib.contextmanager
def live_curves(tracking: Tracking) -> Iterator[Callable[[Job, Report], None]]:
    news, sender = PROCESSES.Queue(), None

    def listen(job: Job, report: Report) -> None:
        nonlocal sender
        sender = sender or start_child(_send, tracking.experiment, news)
        if sender.is_alive():
            info = run_info(job.output, job.fingerprint, job.settings.model_dump(mode="json"))
            status = "FAILED" if report.error else "FINISHED" if report.finished else None
            news.put((info, report.metrics, status))

    try:
        yield listen
    finally:
        if sender:
            news.put(None)
            sender.join(_GRACE_SECONDS)
            sender.kill()
        news.cancel_join_thread()


def _send(experiment: str, news: Any) -> None:
    try:
        from pipeline.storage.tracking import Tracker

        with tracking_lock():
            tracker = Tracker(experiment)
        runs: dict[str, Any] = {}
        for batch in _batches(news):
            for key, (info, points, status) in batch.items():
                if key not in runs:
                    with tracking_lock():
                        runs[key] = tracker.open_run(info)
                tracker.log_points(runs[key], points)
                if status:
                    tracker.end_live_run(runs.pop(key), status)
        for interrupted in runs.values():
            tracker.end_live_run(interrupted, "KILLED")
    except Exception as error:  # whatever is wrong with tracking, training goes on
        print(
            f"warning: no live curves ({type(error).__name__}); publish will send them", flush=True
        )


def _batches(news: Any) -> Iterator[dict[str, Any]]:
    """A few seconds' news at a time, merged by run."""
    while True:
        batch: dict[str, Any] = {}
        deadline = time.monotonic() + _SEND_EVERY_SECONDS
        with contextlib.suppress(queue.Empty):
            while item := news.get(timeout=max(0, deadline - time.monotonic())):
                info, points, status = item
                earlier = batch[info.key][1] if info.key in batch else []
                batch[info.key] = info, earlier + points, status
            yield batch
            return
        yield batch
