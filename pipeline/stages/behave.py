from functools import partial

from pipeline.stages.grid import Grid
from pipeline.stages.inputs import InputGuard
from pipeline.stages.jobs import behave_jobs
from pipeline.stages.live import live_curves
from pipeline.stages.running import complete, folder_of
from pipeline.storage import results


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    params, (job,) = grid.params, behave_jobs(grid, name)
    siblings = [partial(behave_jobs, grid, other) for other in params.behaviors]
    with live_curves(params.tracking) as listen:
        complete(f"behave {name}", [job], siblings, params.compute, guard, listen)
    folder_of(job).copy_to(job.output)
    if step := results.read_facts(job.output / results.RUN)["diverged_at"]:
        print(f"warning: {name} diverged at step {step:,}, so its experience ends there")
