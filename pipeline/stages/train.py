from functools import partial

from pipeline.stages.grid import Grid
from pipeline.stages.inputs import InputGuard
from pipeline.stages.jobs import train_jobs
from pipeline.stages.live import live_curves
from pipeline.stages.running import complete, folder_of
from pipeline.storage import layout
from pipeline.storage.buffers import read_header


def run(grid: Grid, guard: InputGuard, dataset: str, agent: str) -> None:
    params = grid.params
    grid.check_agents(dataset, read_header(layout.buffer(dataset))[0].spec)
    jobs = train_jobs(grid, dataset, agent)
    siblings = [partial(train_jobs, grid, *cell) for cell in params.cells()]
    with live_curves(params.tracking) as listen:
        complete(f"train {dataset} {agent}", jobs, siblings, params.compute, guard, listen)
    for job in jobs:
        folder_of(job).copy_to(job.output)
