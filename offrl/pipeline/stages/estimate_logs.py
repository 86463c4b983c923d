"""Picks a policy for each dataset, and judges policies from its rows alone.

A dataset has a job that fits its model, one for each run that screens its snapshots there, and one
that judges the finalists. So a new variant costs only its own screening, and the last job.
"""

import json
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

from offrl.core.files import digest, write_atomically
from offrl.datasets.parquet import read_header
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation import selection
from offrl.evaluation.selection import Score, finalists
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.layout import Run
from offrl.pipeline.jobs.job import Function, Input, Job
from offrl.pipeline.stages import picking
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, file_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.policies.snapshots import snapshots_in


class Snapshot(NamedTuple):
    run: Run
    update: int
    path: Path
    true_return: float | None


def run(grid: Grid, guard: InputGuard) -> None:
    for job in (done := complete(grid, guard)):
        folder_of(job).copy_to(job.output)
        write_atomically(
            job.output / results.SELECTION, results.metadata_bytes(_described(grid, job))
        )
    # Also because DVC warns of an empty folder.
    index = results.metadata_bytes({"datasets": [job.label for job in done]})
    write_atomically(layout.ESTIMATES / "index.json", index)


def _described(grid: Grid, job: Job) -> dict[str, Any]:
    """The pick, with what it is and what it truly scored."""
    pick, snapshots = results.read_metadata(job.output / results.PICK), _snapshots(grid, job.label)
    about = dict.fromkeys(("agent", "variant", "settings", "seed", "update", "policy"))
    if (name := pick["name"]) in snapshots:
        run, update, *_ = snapshots[name]
        plan = grid.train_plan(run)
        settings = {"algorithm": plan.recipe.algorithm, **plan.recipe.config}
        about |= {"agent": run.agent, "variant": run.variant or None, "seed": run.seed}
        about |= {"settings": settings | grid.params.variant(run).swept, "update": update}
    elif name:
        about |= {"agent": name, "settings": {}}
    about["policy"] = pick["policy"] and (job.output / pick["policy"]).as_posix()
    truths = {n: s.true_return for n, s in snapshots.items() if s.true_return is not None}
    return (
        about
        | {key: pick[key] for key in pick if key not in about}
        | selection.beside_the_best(name, truths)
    )


def plans(grid: Grid) -> list[EstimateSettings]:
    """All that its jobs may have. Which of a pick's applies depends on the data."""
    ways = product(("logs", "simulator"), (True, False))
    return [_model_plan(grid), *(_pick_plan(grid, *way) for way in ways)]


def _model_plan(grid: Grid) -> EstimateSettings:
    section = grid.params.evaluate
    # Models and screenings play no episodes.
    return EstimateSettings(gamma=section.gamma, seed=section.seed, episodes=0)


def _pick_plan(grid: Grid, by: Any, has_table: bool) -> picking.SelectPlan:
    shared = grid.params.evaluate.model_dump(include={"gamma", "seed", "episodes"})
    return picking.SelectPlan(by=by, has_table=has_table, **shared)


def jobs(grid: Grid) -> list[Job]:
    selections = (_Selection(grid, dataset) for dataset in grid.params.datasets)
    return [own.job() for own in selections if own.by]


class _Selection:
    """The jobs for one dataset."""

    def __init__(self, grid: Grid, dataset: str) -> None:
        self.grid, self.dataset, self.buffer = grid, dataset, buffer_input(layout.buffer(dataset))
        self.spec, self.plan = read_header(layout.buffer(dataset))[0].spec, _model_plan(grid)
        self.by, self.snapshots = grid.params.picks_by(self.spec), _snapshots(grid, dataset)

    def _job(self, name: str, function: Function, inputs: dict[str, Input], *runs: Run) -> Job:
        """It passes its result on, and has no place in the workspace."""
        algorithms = (self.grid.train_plan(run).recipe.algorithm for run in runs)
        code = self.grid.digests.job("estimate_logs", *algorithms, env=self.spec.env)
        inputs = {"buffer": self.buffer, **inputs}
        return Job(f"{self.dataset}/{name}", layout.work(), function, self.plan, inputs, code)

    @cached_property
    def fitting(self) -> Job:
        return self._job("model", picking.fit_model, {})

    @cached_property
    def model(self) -> dict[str, Input]:
        file = folder_of(self.fitting).result / picking.MODEL
        return {"model": Input(self.fitting.fingerprint, file.read_bytes)}

    @cached_property
    def screenings(self) -> list[Job]:
        found = []
        for run, own in groupby(self.snapshots.items(), lambda item: item[1].run):
            paths = {name: snapshot.path for name, snapshot in own}
            policies = file_input(list(paths.values()), list(paths), partial(_read, paths))
            job = self._job(run.name, picking.screen, self.model | {"policies": policies}, run)
            found.append(replace(job, after=(self.fitting,)))
        return found

    def scores(self) -> dict[str, Score]:
        if self.by == "simulator":
            returns = {name: s.true_return or 0.0 for name, s in self.snapshots.items()}
            return {name: Score(score=x, estimate=x) for name, x in returns.items()}
        files = (folder_of(screening).result / results.SCORES for screening in self.screenings)
        return {name: s for file in files for name, s in json.loads(file.read_bytes()).items()}

    def job(self) -> Job:
        params, dataset, snapshots = self.grid.params, self.dataset, self.snapshots
        has_table = params.is_estimated(dataset, self.spec)
        outside = {name: Path(p.source) for name, p in params.policies.items() if p.is_for(dataset)}
        paths = {name: snapshot.path for name, snapshot in snapshots.items()} | outside
        # A sweep could have thousands of runs, so only its finalists are in the table.
        lasts = [n for n, s in snapshots.items() if n == s.run.name and not s.run.variant]
        listed = lasts if has_table else []
        screenings = self.screenings if self.by == "logs" else []
        scored = [job.fingerprint for job in screenings] if screenings else self.scores()

        def judged() -> picking.Files:
            return _read({n: paths[n] for n in (*listed, *finalists(self.scores()), *outside)})

        needs_model = self.by == "logs" or has_table
        inputs = (self.model if needs_model else {}) | {
            "scores": Input(digest(scored), self.scores),
            "among": Input(digest(len(paths)), lambda: len(paths)),
            "policies": file_input(list(paths.values()), [list(paths), listed, scored], judged),
        }
        return replace(
            self._job("", picking.pick, inputs, *params.runs(dataset)),
            label=dataset,
            output=layout.ESTIMATES / dataset,
            settings=_pick_plan(self.grid, self.by, has_table),
            after=(self.fitting, *screenings) if needs_model else (),
        )


def _snapshots(grid: Grid, dataset: str) -> dict[str, Snapshot]:
    """The candidates, by name: all snapshots of the runs that did not diverge."""
    found = {}
    for run in grid.params.runs(dataset):
        training = results.read_metadata(run.trained / results.RUN)
        evaluation = results.read_metadata(run.evaluated / results.EVALUATION)
        if results.diverged_at(training, evaluation) is None:
            paths = snapshots_in(run.trained)
            for row in results.read_table(run.evaluated / results.CURVE):
                name = run.snapshot_name(update := int(row["update"]), max(paths))
                found[name] = Snapshot(run, update, paths[update], row.get("return"))
    return found


def _read(paths: dict[str, Path]) -> picking.Files:
    return {name: (path.suffix.lower(), path.read_bytes()) for name, path in paths.items()}
