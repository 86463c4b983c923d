from collections.abc import Iterator
from typing import Any

from offrl.core.buffer import Buffer
from offrl.core.settings import Settings
from offrl.datasets.parquet import read_header
from offrl.engine.devices import device_for
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.layout import Run
from offrl.pipeline.jobs.job import Context, Job, Progress
from offrl.pipeline.stages.continuing import continue_shorter_run
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, start_input
from offrl.pipeline.stages.running import bring_up_to_date, complete, folder_of
from offrl.pipeline.tracking.live import live_curves
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode, encode, snapshot_name
from offrl.training.offline import Training
from offrl.training.settings import TrainPlan


def run(grid: Grid, guard: InputGuard, dataset: str, agent: str) -> None:
    grid.check_agents(dataset, read_header(layout.buffer(dataset))[0].spec)
    bring_up_to_date(grid, ("train", dataset, agent))
    with live_curves(grid.params.tracking) as listen:
        done = complete(grid, guard, listen, prepare=continue_shorter_run)
    for job in done:
        folder_of(job).copy_to(job.output)


def plans(grid: Grid, dataset: str, agent: str) -> list[TrainPlan]:
    return list(map(grid.train_plan, grid.params.runs(dataset, agent)))


def jobs(grid: Grid, dataset: str, agent: str) -> list[Job]:
    buffer = buffer_input(layout.buffer(dataset))

    def job(run: Run) -> Job:
        plan, source = grid.train_plan(run), grid.start_recipe(run)
        inputs = {"buffer": buffer, **start_input(grid.graph.start(run))}
        code = grid.digests.job("train", *(r.algorithm for r in (plan.recipe, source) if r))
        label = f"{dataset}/{run.name}"
        device = device_for(plan.recipe, grid.params.compute.device)
        return Job(
            label, run.trained, work, plan, inputs, code, threads=plan.threads, device=device
        )

    return list(map(job, grid.params.runs(dataset, agent)))


def work(
    plan: TrainPlan, context: Context, buffer: Buffer, start: bytes | None = None
) -> Iterator[Progress]:
    saved = decode(context.checkpoint) if context.checkpoint else None
    training = Training(plan, buffer, context.device, saved, starting_policy(start))
    yield from advancing(training)
    files = run_files(training, plan, cannot_go_on=(reason := training.why_length_matters()))
    files |= {} if reason else {results.CHECKPOINT: encode(training.save())}
    yield Progress(training.done, training.total, files)


def starting_policy(snapshot: bytes | None) -> Policy | None:
    return Policy.from_snapshot(decode(snapshot)) if snapshot else None


def advancing(training: Training) -> Iterator[Progress]:
    def save() -> bytes | None:
        return encode(training.save()) if training.can_resume() else None

    while not training.finished:
        point, files = training.advance(), {}
        if training.at_snapshot:
            files[snapshot_name(training.update)] = encode(training.policy.snapshot())
        yield Progress(training.done, training.total, files, point, save)


def run_files(training: Training, plan: Settings, **more: Any) -> dict[str, bytes]:
    metadata = {"settings": plan.model_dump(mode="json"), **training.summary(), **more}
    return {
        results.RUN: results.metadata_bytes(metadata),
        results.LOSSES: results.table_bytes(training.curve),
    }
