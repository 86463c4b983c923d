"""`offrl clean`: frees the job folders that nothing needs any more."""

import contextlib
from collections.abc import Callable, Iterator

from offrl.core.errors import UserError, error_context
from offrl.pipeline.cli.dvc_repo import dvc_repo
from offrl.pipeline.config import layout
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.params import load_params
from offrl.pipeline.jobs.cleaning import job_folders, remove_idle, size_of
from offrl.pipeline.jobs.job import settings_digest
from offrl.pipeline.stages.dispatch import module_of_stage
from offrl.pipeline.stages.running import job_stages, unfinished


def clean_jobs(confirm: Callable[[], bool]) -> None:
    needed = set(_needed_by(Grid(load_params()), has_inputs=True))
    for text in _params_of_experiments():
        with error_context("cannot tell what a queued experiment needs"):
            needed |= set(_needed_by(Grid(load_params(text)), has_inputs=False))
    spare = []
    for folder in job_folders(layout.jobs()):
        if needed.isdisjoint([folder.fingerprint, folder.settings_digest()]) and folder.try_lock():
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


def _needed_by(grid: Grid, has_inputs: bool) -> Iterator[str | None]:
    """A job is known by its fingerprint where its inputs are at hand, and else by its settings."""
    for stage, names in job_stages(grid.params):
        module = module_of_stage(stage)
        with contextlib.suppress(UserError, OSError):
            if has_inputs:
                jobs = unfinished(module.jobs(grid, *names), is_done=lambda job: False)
                yield from [job.fingerprint for job in jobs]
                continue
        yield from map(settings_digest, module.plans(grid, *names))


def _params_of_experiments() -> Iterator[str]:
    """Of those that DVC has queued, or is running in a temporary copy."""
    from dvc.scm import NoSCM

    with dvc_repo() as repo:
        queued = [] if isinstance(repo.scm, NoSCM) else repo.experiments.celery_queue.iter_queued()
        for entry in queued:
            with repo.switch(entry.stash_rev):
                yield repo.dvcfs.read_text(layout.PARAMS.name)
    for pattern in ("*", "standalone/*"):
        for path in layout.checkout().glob(f".dvc/tmp/exps/{pattern}/{layout.PARAMS}"):
            yield path.read_text()
