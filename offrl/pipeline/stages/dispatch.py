"""What every stage does around its own work. Each imports only what it needs, because most of a
short stage's time is imports."""

import importlib
import os
from typing import Any

from offrl.core.errors import UserError, suggest
from offrl.pipeline.config.catalogue import STAGES
from offrl.pipeline.config.params import load_params
from offrl.pipeline.jobs.forkserver import is_stale
from offrl.pipeline.jobs.processes import exit_with, kill_children
from offrl.pipeline.stages.guard import InputGuard


def run_stage(stage: str, names: tuple[str, ...]) -> None:
    sections, params = STAGES[stage].sections, load_params()
    if len(names) != len(sections):
        raise UserError(f"{stage} takes {len(sections)} names: {', '.join(sections) or 'none'}")
    for name, section in zip(names, sections, strict=True):
        if name not in (known := getattr(params, section)):
            raise UserError(f"params.yaml has no {section}.{name}; {suggest(name, known)}")
    if "DVC_ROOT" in os.environ:
        exit_with(os.getppid(), lambda: kill_children(os.getpid()))
    if stage == "publish":  # it has no output to file under the wrong inputs
        return module_of_stage(stage).run(params)
    guard = InputGuard(stage, names)
    if is_stale():
        raise UserError("offrl's code changed while this stage ran; run `dvc repro` again")
    try:
        if sections or STAGES[stage].jobs:
            from offrl.engine.numerics import repeatable
            from offrl.pipeline.config.grid import Grid

            grid = Grid(guard.digests.params, guard.digests)
            with repeatable():  # which starts no thread pool, since workers will be forked
                grid.check()
            module_of_stage(stage).run(grid, guard, *names)
        else:
            module_of_stage(stage).run(guard.digests.params)
    finally:
        kill_children(os.getpid())  # those that an environment did not close
    guard.check()


def module_of_stage(stage: str) -> Any:
    return importlib.import_module(f"{__package__}.{stage}")
