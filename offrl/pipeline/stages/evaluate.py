import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.errors import DivergedError
from offrl.core.settings import Recipe
from offrl.datasets.parquet import read_header, read_sim_states
from offrl.evaluation.evaluator import Evaluator, value_rows
from offrl.evaluation.settings import EvaluatePlan
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.jobs.job import Context, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, file_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode, snapshots_in


def run(grid: Grid, guard: InputGuard, dataset: str, agent: str) -> None:
    for job, run in zip(complete(grid, guard), grid.params.runs(dataset, agent), strict=True):
        deliver(job, run.trained)


def deliver(job: Job, trained: Path) -> None:
    folder_of(job).copy_to(job.output)
    # An evaluation says what it is of, so that the report needs nothing else.
    shutil.copyfile(trained / results.RUN, job.output / results.RUN)


def plans(grid: Grid, dataset: str, agent: str) -> list[EvaluatePlan]:
    same = {"restore": grid.params.dataset(dataset).restore, **grid.params.evaluate.for_snapshots()}
    runs = grid.params.runs(dataset, agent)
    return [EvaluatePlan(updates=grid.train_plan(run).updates, **same) for run in runs]


def jobs(grid: Grid, dataset: str, agent: str) -> list[Job]:
    buffer, runs = layout.buffer(dataset), grid.params.runs(dataset, agent)
    return [
        job_for(grid, plan, grid.train_plan(run).recipe, run.trained, buffer, run.evaluated)
        for run, plan in zip(runs, plans(grid, dataset, agent), strict=True)
    ]


def job_for(
    grid: Grid, plan: EvaluatePlan, recipe: Recipe, trained: Path, buffer: Path, output: Path
) -> Job:
    results.read_metadata(trained / results.RUN)  # there is nothing to evaluate before it ends
    snapshots, (header, rows) = snapshots_in(trained), read_header(buffer)
    sizes = sorted({header.visible_rows(rows, update, plan.updates) for update in snapshots})

    def sim_states() -> dict[int, Array] | None:
        picked = [value_rows(visible, plan) for visible in sizes]
        states = (
            read_sim_states(buffer, np.concatenate(picked)) if picked and plan.restore else None
        )
        if states is None:
            return None
        return dict(zip(sizes, np.split(states, np.cumsum(list(map(len, picked)))), strict=False))

    def read_snapshots() -> dict[int, bytes]:
        return {update: path.read_bytes() for update, path in snapshots.items()}

    inputs = {
        "buffer": buffer_input(buffer),
        "sim_states": file_input([buffer], [sizes, plan.model_dump()], sim_states),
        "snapshots": file_input(list(snapshots.values()), list(snapshots), read_snapshots),
    }
    code = grid.digests.job("evaluate", recipe.algorithm, env=header.spec.env)
    return Job(output.relative_to(layout.EVALUATIONS).as_posix(), output, work, plan, inputs, code)


def work(
    plan: EvaluatePlan,
    context: Context,
    buffer: Buffer,
    snapshots: dict[int, bytes],
    sim_states: dict[int, Array] | None,
) -> Iterator[Progress]:
    evaluator, diverged_at = Evaluator(plan, buffer, sim_states), None
    found: dict[str, list[Any]] = json.loads(context.checkpoint or '{"curve": [], "pairs": []}')
    updates = list(snapshots)
    for update in updates[len(found["curve"]) :]:
        policy = Policy.from_snapshot(decode(snapshots[update]))
        visible = buffer.header.visible_rows(len(buffer), update, plan.updates)
        try:
            metrics, pairs = evaluator.evaluate(policy, visible, evaluator.has_fqe(update, updates))
        except DivergedError:
            diverged_at = update
            break
        found["curve"].append({"update": update, **metrics})
        for pair in zip(*(column.tolist() for column in pairs.values()), strict=True):
            found["pairs"].append({"update": update, **dict(zip(pairs, pair, strict=True))})
        yield Progress(len(found["curve"]), len(updates), save=lambda: json.dumps(found).encode())
    metadata = {
        "settings": plan.model_dump(mode="json", exclude={"updates", "restore"}),
        "true_value_from": evaluator.true_value_from,
        "diverged_at": diverged_at,
    }
    files = {
        results.EVALUATION: results.metadata_bytes(metadata),
        results.CURVE: results.table_bytes(found["curve"]),
        results.PAIRS: results.table_bytes(found["pairs"]),
    }
    yield Progress(1, 1, files)
