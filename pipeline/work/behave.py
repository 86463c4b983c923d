from collections.abc import Iterator

from pipeline.blocks.kernels import use_one_thread
from pipeline.core.plans import BehaviorPlan
from pipeline.experiment.behaving import Behaving
from pipeline.jobs.job import Context, Step
from pipeline.storage import results
from pipeline.storage.buffers import buffer_bytes
from pipeline.storage.snapshots import decode
from pipeline.work.train import steps_of


def behave(plan: BehaviorPlan, context: Context) -> Iterator[Step]:
    use_one_thread()
    run = Behaving(plan, context.device, decode(context.checkpoint) if context.checkpoint else None)
    yield from steps_of(
        run,
        plan.model_dump(mode="json"),
        lambda: {results.EXPERIENCE: buffer_bytes(run.experience())},
    )
