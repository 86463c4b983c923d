"""What every stage does around its own work. Each imports only what it needs, because most of a
short stage's time is imports."""

import importlib
import os

from pipeline.core.errors import UserError, suggest
from pipeline.jobs.local import exit_with
from pipeline.stages.catalogue import STAGES
from pipeline.stages.inputs import InputGuard, require_current_versions
from pipeline.storage.params import load_params


def run_stage(stage: str, names: tuple[str, ...]) -> None:
    target, sections = STAGES[stage]
    if len(names) != len(sections):
        raise UserError(f"{stage} takes {len(sections)} names: {', '.join(sections) or 'none'}")
    if "DVC_ROOT" in os.environ:
        exit_with(os.getppid())
    require_current_versions()
    guard = InputGuard(stage, names)
    params = load_params()  # after the guard, so that it has seen whatever this stage uses
    for name, section in zip(names, sections, strict=True):
        if name not in (known := getattr(params, section)):
            raise UserError(f"params.yaml has no {section}.{name}; {suggest(name, known)}")
    module, function = target.split(".")
    run = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    if sections:
        from pipeline.stages.grid import Grid

        grid = Grid(params)
        grid.check()
        run(grid, guard, *names)
    else:
        run(params)
    if stage != "publish":  # it has no output to file under the wrong inputs
        guard.check()
