"""A run whose `updates` were raised goes on from where the shorter one ended."""

import json
from dataclasses import replace

from offrl.pipeline.config import results
from offrl.pipeline.jobs.job import Job, Message
from offrl.pipeline.stages.running import earlier_file, folder_of, recover
from offrl.policies.snapshots import snapshot_name, snapshots_in
from offrl.training.offline import snapshot_updates
from offrl.training.settings import TrainPlan


def continue_shorter_run(job: Job) -> None:
    """Gives the job the checkpoint and snapshots that it would have reached by itself."""
    plan = job.settings
    assert isinstance(plan, TrainPlan)
    if not (text := earlier_file(job.output, results.RUN)):
        return
    before = json.loads(text)
    length = {key: before["settings"][key] for key in ("updates", "snapshots")}
    shorter, end = replace(job, settings=plan.model_copy(update=length)), length["updates"]
    if end >= plan.updates or not recover(shorter):
        return
    result = folder_of(shorter).result
    kept = snapshots_in(result)
    needed = [u for u in snapshot_updates(plan.updates, plan.snapshots) if u <= end]
    reason = before["cannot_go_on"]
    if not reason and (missing := [update for update in needed if update not in kept]):
        reason = (
            f"snapshots are spread over the run's length, and the shorter run has none at "
            f"{missing[0]:,} (a multiple of {end:,} updates would go on)"
        )
    folder = folder_of(job)
    if not folder.try_lock():
        return
    try:
        if folder.resume():  # it was under way already
            return
        if reason:
            print(f"{job.label}: starts again, because {reason}", flush=True)
            return
        files = {snapshot_name(update): kept[update].read_bytes() for update in needed}
        folder.record(
            Message(end, files=files, checkpoint=(result / results.CHECKPOINT).read_bytes())
        )
        print(f"{job.label}: goes on from update {end:,}", flush=True)
    finally:
        folder.unlock()
