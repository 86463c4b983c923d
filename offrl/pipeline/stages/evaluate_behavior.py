from offrl.datasets.parquet import read_header
from offrl.evaluation.settings import EvaluatePlan
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.jobs.job import Job
from offrl.pipeline.stages.evaluate import deliver, job_for
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.running import complete


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    (job,) = complete(grid, guard)
    deliver(job, layout.BEHAVIORS / name)


def plans(grid: Grid, name: str) -> list[EvaluatePlan]:
    return [
        EvaluatePlan(updates=grid.behavior_plan(name).steps, **grid.params.evaluate.for_snapshots())
    ]


def jobs(grid: Grid, name: str) -> list[Job]:
    trained, output = layout.BEHAVIORS / name, layout.BEHAVIOR_EVALUATIONS / name
    buffer, recipe = trained / results.EXPERIENCE, grid.behavior_plan(name).recipe
    # Its buffer grew by one row a step, for as long as it ran.
    plan = EvaluatePlan(updates=read_header(buffer)[1], **grid.params.evaluate.for_snapshots())
    if dataset := grid.graph.replay(name):
        # The pairs of the run that it fine-tunes, so that their curves can be joined.
        header = read_header(layout.buffer(dataset))[0]
        if header.spec.env == grid.behavior_plan(name).env and not header.grows_from:
            buffer = layout.buffer(dataset)
            plan = plan.model_copy(update={"restore": grid.params.dataset(dataset).restore})
    return [job_for(grid, plan, recipe, trained, buffer, output)]
