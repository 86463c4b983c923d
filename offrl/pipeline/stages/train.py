from collections.abc import Iterator
from typing import Any

from offrl.core.buffer import Buffer
from offrl.core.settings import Settings
from offrl.datasets.parquet import read_header
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.jobs.job import Context, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.pipeline.tracking.live import live_curves
from offrl.policies.snapshots import decode, encode, snapshot_name
from offrl.training.offline import Training
from offrl.training.settings import TrainPlan


def run(grid: Grid, guard: InputGuard, dataset: str, agent: str) -> None:
    grid.check_agents(dataset, read_header(layout.buffer(dataset))[0].spec)
    with live_curves(grid.params.tracking) as listen:
        done = complete(grid, guard, listen, on_cards=True)
    for job in done:
        folder_of(job).copy_to(job.output)


def plans(grid: Grid, dataset: str, agent: str) -> list[TrainPlan]:
    return [grid.train_plan(dataset, agent, seed) for seed in grid.params.seeds]


def jobs(grid: Grid, dataset: str, agent: str) -> list[Job]:
    return [
        Job(
            f"{dataset}/{agent}/seed-{plan.seed}",
            layout.run(dataset, agent, plan.seed),
            work,
            plan,
            {"buffer": buffer_input(layout.buffer(dataset))},
            grid.digests.job("train", plan.recipe.algorithm),
        )
        for plan in plans(grid, dataset, agent)
    ]


def work(plan: TrainPlan, context: Context, buffer: Buffer) -> Iterator[Progress]:
    saved = decode(context.checkpoint) if context.checkpoint else None
    training = Training(plan, buffer, context.device, saved)
    yield from advancing(training)
    yield Progress(training.done, training.total, run_files(training, plan))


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
