"""Sends finished runs to MLflow. What it does not take waits in the outbox, and nothing fails,
because a failed stage would make DVC discard a whole experiment."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING

from offrl.core.files import digest, write_atomically
from offrl.pipeline.config import layout
from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.tracking import records
from offrl.pipeline.tracking.records import Record
from offrl.pipeline.tracking.store import database, server

if TYPE_CHECKING:
    from offrl.pipeline.tracking.tracker import Tracker


def deliver(current: list[Record], experiment: str) -> None:
    receipt = layout.work() / "delivered.json"
    state, files = json.loads(receipt.read_bytes()) if receipt.exists() else (None, [])
    if state and state == _local_state(current) and all(Path(file).exists() for file in files):
        return _announce(len(current), 0)  # without MLflow, which takes over a second to import
    from offrl.pipeline.tracking.model import remove_templates
    from offrl.pipeline.tracking.tracker import Tracker

    tracker_of, faults = functools.cache(Tracker), []
    outcomes: dict[str, tuple[str, bool]] = {}

    def send(record: Record) -> tuple[str, bool] | None:
        try:
            outcome = tracker_of(record.experiment).publish(record)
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
            if current and current[0].key in outcomes:
                tracker.describe(with_report=outcomes[current[0].key][0])
        for record in records.undelivered():
            send(record)
        _end_abandoned_runs(tracker)
    except Exception as error:
        faults.append(str(error))
    remove_templates()
    for record in current:
        if record.key not in outcomes:
            records.keep(record)
    if outcomes:
        _announce(len(outcomes), sum(was_sent for _, was_sent in outcomes.values()))
    if faults:
        print(f"warning: MLflow did not take some runs ({' '.join(faults[0].split())[:200]}).")
        print(f"They are kept in {records.outbox()}, and the next `dvc repro` sends them.")
    else:
        write_atomically(receipt, json.dumps([_local_state(current), tracker.local_files]).encode())


def _local_state(current: list[Record]) -> str | None:
    """It changes with the runs, and with anything that touches the local database."""
    if server() or any(records.undelivered()):
        return None
    files = [path.stat() for path in sorted(database().parent.glob(f"{database().name}*"))]
    marks = [(status.st_size, status.st_mtime_ns) for status in files]
    return digest([str(Path.cwd()), marks, [record.model_dump_json() for record in current]])


def _announce(runs: int, updated: int) -> None:
    where = "on your tracking server" if server() else "open them with `offrl ui`"
    print(f"MLflow: {runs} runs, {updated} updated now; {where}")


def _end_abandoned_runs(tracker: Tracker) -> None:
    for run_id, job in tracker.unfinished_here().items():
        folder = JobFolder(layout.jobs(), job)
        if folder.try_lock():
            folder.unlock()
            tracker.client.set_terminated(run_id, "FINISHED" if folder.is_finished() else "KILLED")
