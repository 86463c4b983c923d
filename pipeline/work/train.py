from collections.abc import Callable, Iterator

from pipeline.blocks.kernels import use_one_thread
from pipeline.core.buffer import Buffer
from pipeline.core.plans import TrainPlan
from pipeline.experiment.training import Training
from pipeline.jobs.job import Context, Step
from pipeline.storage import results
from pipeline.storage.snapshots import decode, encode, snapshot_name


def train(plan: TrainPlan, context: Context, buffer: Buffer) -> Iterator[Step]:
    use_one_thread()
    saved = decode(context.checkpoint) if context.checkpoint else None
    yield from steps_of(Training(plan, buffer, context.device, saved), plan.model_dump(mode="json"))


def steps_of(
    run: Training,
    settings: dict[str, object],
    more_files: Callable[[], dict[str, bytes]] = dict,
) -> Iterator[Step]:
    while not run.finished:
        point = run.advance()
        files = (
            {snapshot_name(run.update): encode(run.policy.snapshot())} if run.at_snapshot else {}
        )
        yield Step(run.done, run.total, files, point, lambda: encode(run.save()))
    files = {
        results.RUN: results.facts_bytes({"settings": settings, **run.summary()}),
        results.LOSSES: results.table_bytes(run.curve),
    }
    yield Step(run.done, run.total, files | more_files())
