"""`offrl clean`: frees the job folders that nothing needs any more."""

from collections.abc import Callable, Iterator
from functools import partial

from pipeline.core.errors import UserError, blaming
from pipeline.core.plans import EvaluatePlan
from pipeline.jobs.cleaning import job_folders, remove_idle, size_of
from pipeline.jobs.job import Job, recipe
from pipeline.stages import jobs
from pipeline.stages.grid import Grid
from pipeline.storage import layout
from pipeline.storage.params import RolloutDataset, load_params
from pipeline.work.behave import behave
from pipeline.work.evaluate import evaluate
from pipeline.work.rollout import roll_out_onnx, roll_out_snapshot
from pipeline.work.train import train


def clean_jobs(confirm: Callable[[], bool]) -> None:
    # A job is known by its fingerprint where its inputs are at hand, and else by its settings.
    needed: set[str | None] = set()
    for build, recipes in _stages(Grid(load_params())):
        try:
            needed |= {job.fingerprint for job in build()}
        except (UserError, OSError):
            needed |= recipes
    for text in _params_of_experiments():
        with blaming("cannot tell what a queued experiment needs"):
            needed = needed.union(*(recipes for _, recipes in _stages(Grid(load_params(text)))))
    spare = []
    for folder in job_folders(layout.jobs()):
        if needed.isdisjoint([folder.fingerprint, folder.recipe()]) and folder.try_lock():
            folder.unlock()
            spare.append(folder)
    if not spare:
        print("Nothing to remove.")
        return
    sizes = [size_of(folder) / 1e6 for folder in spare]
    for folder, size in zip(spare, sizes, strict=True):
        print(f"{size:10,.1f} MB  {folder.path}")
    print(f"{sum(sizes):10,.1f} MB in {len(spare)} job folders that nothing needs")
    if confirm():
        remove_idle(spare)
        print("Removed. `dvc gc` frees DVC's own cache.")
    else:
        print("Nothing was removed; `offrl clean --yes` removes them.")


def _stages(grid: Grid) -> Iterator[tuple[Callable[[], list[Job]], set[str]]]:
    """For each stage, a way to build its jobs, and those jobs' recipes."""
    params = grid.params

    def evaluating(updates: int) -> set[str]:
        return {recipe(evaluate, EvaluatePlan(updates=updates, **dict(params.evaluate)))}

    for name in params.behaviors:
        plan = grid.behavior_plan(name)
        yield partial(jobs.behave_jobs, grid, name), {recipe(behave, plan)}
        yield partial(jobs.evaluate_behavior_jobs, grid, name), evaluating(plan.steps)
    for name in params.datasets:
        if isinstance(entry := params.dataset(name), RolloutDataset):
            function = roll_out_onnx if entry.from_onnx else roll_out_snapshot
            yield (
                partial(jobs.rollout_jobs, grid, name),
                {recipe(function, grid.rollout_plan(name, entry))},
            )
    for cell in params.cells():
        plans = [grid.train_plan(*cell, seed) for seed in params.seeds]
        yield partial(jobs.train_jobs, grid, *cell), {recipe(train, plan) for plan in plans}
        yield partial(jobs.evaluate_jobs, grid, *cell), evaluating(plans[0].updates)


def _params_of_experiments() -> Iterator[str]:
    """Of those that DVC has queued, or is running in a temporary copy."""
    from dvc.repo import Repo
    from dvc.scm import NoSCM

    with Repo(".") as repo:
        queued = [] if isinstance(repo.scm, NoSCM) else repo.experiments.celery_queue.iter_queued()
        for entry in queued:
            with repo.switch(entry.stash_rev):
                yield repo.dvcfs.read_text(layout.PARAMS.name)
    for pattern in ("*", "standalone/*"):
        for path in layout.checkout().glob(f".dvc/tmp/exps/{pattern}/{layout.PARAMS}"):
            yield path.read_text()
