from functools import partial

from pipeline.stages.grid import Grid
from pipeline.stages.inputs import InputGuard
from pipeline.stages.jobs import behave_jobs
from pipeline.stages.live import live_curves
from pipeline.stages.running import complete, folder_of


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    params, (job,) = grid.params, behave_jobs(grid, name)
    siblings = [partial(behave_jobs, grid, other) for other in params.behaviors]
    with live_curves(params.tracking) as listen:
        complete(f"behave {name}", [job], siblings, params.compute, guard, listen)
    folder_of(job).copy_to(job.output)
