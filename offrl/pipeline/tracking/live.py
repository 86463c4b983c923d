"""Training curves streamed to MLflow.

A process of its own sends them, so that a slow or dead server never holds up training. Whatever
it misses, `publish` fills in from the files.
"""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from offrl.pipeline.config.params import Tracking
from offrl.pipeline.jobs.job import Job, Message
from offrl.pipeline.jobs.processes import PROCESSES, start_child
from offrl.pipeline.tracking.records import run_info
from offrl.pipeline.tracking.store import tracking_lock

_SEND_EVERY_SECONDS = 2
_QUIET_SECONDS, _GRACE_SECONDS = 10, 3


@contextlib.contextmanager
def live_curves(tracking: Tracking) -> Iterator[Callable[[Job, Message], None]]:
    news, sender, began = PROCESSES.Queue(), None, time.monotonic()

    def listen(job: Job, message: Message) -> None:
        nonlocal sender
        # A stage that is over in a moment would only wait for MLflow to start.
        if not sender and time.monotonic() - began > _QUIET_SECONDS:
            sender = start_child(_send, tracking.experiment, news)
        if not sender or sender.is_alive():
            info = run_info(job.output, job.fingerprint, job.settings.model_dump(mode="json"))
            status = "FAILED" if message.error else "FINISHED" if message.finished else None
            news.put((info, message.metrics, status))

    try:
        yield listen
    finally:
        if sender:
            news.put(None)
            sender.join(_GRACE_SECONDS)
            sender.kill()
        news.cancel_join_thread()


def _send(experiment: str, news: Any) -> None:
    """What a server fails to take is kept, and sent with the next few seconds' news."""
    from offrl.pipeline.tracking.tracker import Tracker

    tracker, warned, ended = None, False, False
    unsent: dict[str, Any] = {}
    runs: dict[str, Any] = {}
    while not ended:
        ended = _gather(news, unsent)
        try:
            with tracking_lock():
                tracker = tracker or Tracker(experiment)
                for key in unsent.keys() - runs.keys():
                    runs[key] = tracker.open_run(unsent[key][0])
            for key, (_, points, status) in list(unsent.items()):
                tracker.log_points(runs[key], points)
                if status:
                    tracker.client.set_terminated(runs[key].info.run_id, status)
                    del runs[key]
                del unsent[key]
            for interrupted in runs.values() if ended else ():
                tracker.client.set_terminated(interrupted.info.run_id, "KILLED")
        except Exception as error:  # whatever is wrong with tracking, training goes on
            if not warned:
                kind, warned = type(error).__name__, True
                print(f"warning: live curves are delayed ({kind}); none will be lost", flush=True)


def _gather(news: Any, unsent: dict[str, Any]) -> bool:
    """Adds a few seconds' news, merged by run. Returns whether the stage has ended."""
    deadline = time.monotonic() + _SEND_EVERY_SECONDS
    with contextlib.suppress(queue.Empty):
        while item := news.get(timeout=max(0, deadline - time.monotonic())):
            info, points, status = item
            earlier = unsent[info.key][1] if info.key in unsent else []
            unsent[info.key] = info, earlier + points, status
        return True
    return False
