"""Sends finished runs to MLflow. What it does not take waits in the outbox, and nothing fails,
because a failed stage would make DVC discard a whole experiment."""

import functools
from pathlib import Path

from offrl.pipeline.config import layout
from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.tracking import records
from offrl.pipeline.tracking.model import save_model
from offrl.pipeline.tracking.records import Record
from offrl.pipeline.tracking.store import server
from offrl.pipeline.tracking.tracker import Tracker


def deliver(current: list[Record], experiment: str) -> None:
    tracker_of, faults = functools.cache(Tracker), []
    outcomes: dict[str, tuple[str, bool]] = {}

    def send(record: Record) -> tuple[str, bool] | None:
        try:
            outcome = tracker_of(record.experiment).publish(record, save_model)
        except Exception as error:
            if not tracker.is_reachable():
                raise
            faults.append(f"{record.name}: {error}")  # it must not hold up the others
            return None
        records.discard(record)
        return outcome

    try:
        tracker = tracker_of(experiment)
        outcomes |= ((record.key, outcome) for record in current if (outcome := send(record)))
        if Path.cwd() == layout.checkout():  # a queued experiment's params are not the workspace's
            tracker.mark_current({run_id for run_id, _ in outcomes.values()})
        for record in records.undelivered():
            send(record)
        _end_abandoned_runs(tracker)
    except Exception as error:
        faults.append(str(error))
    for record in current:
        if record.key not in outcomes:
            records.keep(record)
    if outcomes:
        where = "on your tracking server" if server() else "open them with `offrl ui`"
        updated = sum(was_sent for _, was_sent in outcomes.values())
        print(f"MLflow: {len(outcomes)} runs, {updated} updated now; {where}")
    if faults:
        print(f"warning: MLflow did not take some runs ({' '.join(faults[0].split())[:200]}).")
        print(f"They are kept in {records.outbox()}, and the next `dvc repro` sends them.")


def _end_abandoned_runs(tracker: Tracker) -> None:
    for run_id, job in tracker.unfinished_here().items():
        folder = JobFolder(layout.jobs(), job)
        if folder.try_lock():
            folder.unlock()
            tracker.client.set_terminated(run_id, "FINISHED" if folder.is_finished() else "KILLED")
