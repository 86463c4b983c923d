import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.jobs.job import Job
from pipeline.stages.grid import Grid
from pipeline.stages.inputs import InputGuard
from pipeline.stages.jobs import evaluate_behavior_jobs, evaluate_jobs
from pipeline.stages.running import complete, folder_of
from pipeline.storage import layout, results


def run(grid: Grid, guard: InputGuard, dataset: str, agent: str) -> None:
    jobs = evaluate_jobs(grid, dataset, agent)
    runs = [layout.run(dataset, agent, seed) for seed in grid.params.seeds]
    siblings = [partial(evaluate_jobs, grid, *cell) for cell in grid.params.cells()]
    complete(f"evaluate {dataset} {agent}", jobs, siblings, grid.params.compute.on_cpu(), guard)
    _deliver(jobs, runs)


def run_behavior(grid: Grid, guard: InputGuard, name: str) -> None:
    jobs = evaluate_behavior_jobs(grid, name)
    siblings = [partial(evaluate_behavior_jobs, grid, other) for other in grid.params.behaviors]
    complete(f"evaluate {name}", jobs, siblings, grid.params.compute.on_cpu(), guard)
    _deliver(jobs, [layout.BEHAVIORS / name])


def _deliver(jobs: Sequence[Job], runs: Sequence[Path]) -> None:
    for job, trained in zip(jobs, runs, strict=True):
        folder_of(job).copy_to(job.output)
        # An evaluation says what it is of, so that the report needs nothing else.
        shutil.copyfile(trained / results.RUN, job.output / results.RUN)
