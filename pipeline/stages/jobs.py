"""Each stage's jobs, built from the grid and from the files that are there."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.buffer import Array
from pipeline.core.errors import UserError
from pipeline.core.files import digest, file_digest
from pipeline.core.plans import EvaluatePlan, EvaluateSettings, Recipe
from pipeline.core.spaces import EnvSpec
from pipeline.experiment.evaluating import value_rows
from pipeline.jobs.code import NUMERICS_AND_SIMULATORS
from pipeline.jobs.job import Input, Job
from pipeline.stages.grid import Grid
from pipeline.stages.inputs import algorithm_modules, assets_of, modules_of
from pipeline.storage import layout, results
from pipeline.storage.buffers import read_buffer, read_header, read_sim_states
from pipeline.storage.params import RolloutDataset
from pipeline.storage.snapshots import snapshots_in
from pipeline.work.behave import behave
from pipeline.work.evaluate import evaluate
from pipeline.work.rollout import roll_out_onnx, roll_out_snapshot
from pipeline.work.train import train

# A collected buffer is held as arrays, as a checkpoint and as Parquet, with simulator states.
_COLLECTING_BYTES_PER_BYTE = 24


def behave_jobs(grid: Grid, name: str) -> list[Job]:
    plan = grid.behavior_plan(name)
    memory = plan.steps * grid.spec(plan.env, name).row_bytes * _COLLECTING_BYTES_PER_BYTE
    code = _code(plan.recipe, plan.env)
    return [Job(name, layout.BEHAVIORS / name, behave, plan, memory=memory, **code)]


def rollout_jobs(grid: Grid, name: str) -> list[Job]:
    """One for a rollout, and none for any other kind of dataset."""
    entry = grid.params.dataset(name)
    if not isinstance(entry, RolloutDataset):
        return []
    plan, source = grid.rollout_plan(name, entry), Path(entry.source)
    if entry.from_onnx:
        function, recipe = roll_out_onnx, None
    else:
        run = results.read_facts(source / results.RUN)
        if run["best_update"] is None:
            raise UserError(f"datasets.{name}: its behavior diverged before its first snapshot")
        function, recipe = roll_out_snapshot, Recipe(**run["settings"]["recipe"])
        source = snapshots_in(source)[run["best_update"]]
    inputs = {"policy": _input([source], "bytes", source.read_bytes)}
    memory = plan.steps * grid.spec(plan.env, name).row_bytes * _COLLECTING_BYTES_PER_BYTE
    code = _code(recipe, plan.env)
    return [Job(name, layout.buffer(name), function, plan, inputs, memory=memory, **code)]


def train_jobs(grid: Grid, dataset: str, agent: str) -> list[Job]:
    jobs = []
    for seed in grid.params.seeds:
        plan, output = grid.train_plan(dataset, agent, seed), layout.run(dataset, agent, seed)
        inputs = {"buffer": _buffer_input(layout.buffer(dataset))}
        label = f"{dataset}/{agent}/seed-{seed}"
        jobs.append(Job(label, output, train, plan, inputs, **_code(plan.recipe, None)))
    return jobs


def evaluate_jobs(grid: Grid, dataset: str, agent: str) -> list[Job]:
    return [
        _evaluate_job(
            f"{dataset}/{agent}/seed-{seed}",
            layout.run(dataset, agent, seed),
            layout.buffer(dataset),
            layout.evaluation(dataset, agent, seed),
            grid.params.evaluate,
        )
        for seed in grid.params.seeds
    ]


def evaluate_behavior_jobs(grid: Grid, name: str) -> list[Job]:
    run, output = layout.BEHAVIORS / name, layout.BEHAVIOR_EVALUATIONS / name
    return [_evaluate_job(name, run, run / results.EXPERIENCE, output, grid.params.evaluate)]


def _evaluate_job(
    label: str, run: Path, buffer: Path, output: Path, settings: EvaluateSettings
) -> Job:
    trained = results.read_facts(run / results.RUN)["settings"]
    snapshots, (header, rows) = snapshots_in(run), read_header(buffer)
    # A behavior's buffer grew by one row a step, for as long as it ran.
    plan = EvaluatePlan(updates=trained.get("updates", rows), **dict(settings))
    visible = {update: header.visible_rows(rows, update, plan.updates) for update in snapshots}

    def sim_states() -> dict[int, Array] | None:
        picked = [value_rows(count, settings) for count in visible.values()]
        states = read_sim_states(buffer, np.concatenate([np.zeros(0, int), *picked]))
        if states is None:
            return None
        parts = np.split(states, np.cumsum([len(part) for part in picked]).astype(int))
        return dict(zip(visible, parts, strict=False))

    inputs = {
        "buffer": _buffer_input(buffer),
        "sim_states": _input([buffer], [list(visible.items()), plan.model_dump()], sim_states),
        "snapshots": _input(
            list(snapshots.values()),
            list(snapshots),
            lambda: {update: path.read_bytes() for update, path in snapshots.items()},
        ),
    }
    code = _code(Recipe(**trained["recipe"]), header.spec.env)
    return Job(label, output, evaluate, plan, inputs, **code)


def _code(recipe: Recipe | None, env: EnvSpec | None) -> dict[str, Any]:
    """What a job runs besides its function's own imports: an algorithm, and a simulator."""
    modules = algorithm_modules(recipe.algorithm) if recipe else ()
    if env is None:
        return {"modules": modules}
    return {
        "modules": modules + modules_of(env.id),
        "assets": assets_of(env.kwargs),
        "packages": NUMERICS_AND_SIMULATORS,
    }


def _buffer_input(path: Path) -> Input:
    header, rows = read_header(path)
    given = _input([path], "buffer", lambda: read_buffer(path))
    return given._replace(size=rows * header.spec.row_bytes)


def _input(paths: list[Path], form: object, load: Callable[[], Any]) -> Input:
    """Something loaded from files; `form` tells it from other things loaded from the same ones."""
    marks = [_mark(path) for path in paths]

    def load_unchanged() -> Any:
        loaded = load()
        if marks != [_mark(path) for path in paths]:
            raise UserError(f"{paths[0]} changed while this stage ran; run `dvc repro` again")
        return loaded

    return Input(digest([form, [_content(mark) for mark in marks]]), load_unchanged)


def _mark(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns


@functools.cache
def _content(mark: tuple[Path, int, int]) -> str:
    return file_digest(mark[0])
