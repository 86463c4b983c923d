"""Picks a policy for each dataset, and judges policies from its rows alone.

A dataset has a job that fits its model, one for each run that screens its snapshots there, and one
that judges the finalists. So a new variant costs only its own screening, and the last job.
"""

import json
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from offrl.core.buffer import Buffer
from offrl.core.errors import error_context
from offrl.core.files import digest, json_bytes, write_atomically
from offrl.datasets.parquet import read_header
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation import selection
from offrl.evaluation.judging import Candidate, Judge
from offrl.evaluation.selection import Score, finalists
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.layout import Run
from offrl.pipeline.jobs.job import Context, Input, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, file_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.policies.onnx_format import policy_from
from offrl.policies.snapshots import decode, encode, snapshots_in

_MODEL = "model.safetensors"
Files = dict[str, tuple[str, bytes]]  # each policy's suffix and content, by its name


class SelectPlan(EstimateSettings):
    by: Literal["logs", "simulator"]
    among: int
    has_table: bool


class Snapshot(NamedTuple):
    run: Run
    update: int
    path: Path
    true_return: float | None


def run(grid: Grid, guard: InputGuard) -> None:
    for job in (done := complete(grid, guard)):
        folder_of(job).copy_to(job.output)
        write_atomically(
            job.output / results.SELECTION, results.metadata_bytes(_selection(grid, job))
        )
    # Also because DVC warns of an empty folder.
    index = results.metadata_bytes({"datasets": [job.label for job in done]})
    write_atomically(layout.ESTIMATES / "index.json", index)


def _selection(grid: Grid, job: Job) -> dict[str, Any]:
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
    return about | pick | about | selection.beside_the_best(name, truths)


def plans(grid: Grid) -> list[EstimateSettings]:
    section = grid.params.evaluate
    # Models and screenings play no episodes.
    return [EstimateSettings(gamma=section.gamma, seed=section.seed, episodes=0)]


def jobs(grid: Grid) -> list[Job]:
    return [job for dataset in grid.params.datasets for job in _selecting(grid, dataset)]


def _selecting(grid: Grid, dataset: str) -> Iterator[Job]:
    params, spec = grid.params, read_header(layout.buffer(dataset))[0].spec
    if not (by := params.picks_by(spec)):
        return
    (shared,), output, snapshots = (
        plans(grid),
        layout.ESTIMATES / dataset,
        _snapshots(grid, dataset),
    )
    algorithms = {run: grid.train_plan(run).recipe.algorithm for run in params.runs(dataset)}
    buffer, has_table = (
        {"buffer": buffer_input(layout.buffer(dataset))},
        params.is_estimated(dataset, spec),
    )

    def job(label: str, function: Any, plan: Any, inputs: Any, *runs: Run, **more: Any) -> Job:
        code = grid.digests.job("estimate_logs", *map(algorithms.get, runs), env=spec.env)
        place = output if function is work else layout.work()  # the others only pass results on
        return Job(label, place, function, plan, buffer | inputs, code, **more)

    fitting = job(f"{dataset}/model", fit_model, shared, {})
    model = {"model": Input(fitting.fingerprint, (folder_of(fitting).result / _MODEL).read_bytes)}
    paths: dict[Run, dict[str, Path]] = {}
    for name, snapshot in snapshots.items() if by == "logs" else ():
        paths.setdefault(snapshot.run, {})[name] = snapshot.path
    screenings = [
        job(
            f"{dataset}/{run.name}",
            screen,
            shared,
            model | {"policies": file_input(list(own.values()), list(own), partial(_read, own))},
            run,
            after=(fitting,),
        )
        for run, own in paths.items()
    ]

    @cache
    def scores() -> dict[str, Score]:
        if by == "simulator":
            returns = {name: s.true_return or 0.0 for name, s in snapshots.items()}
            return {name: Score(score=x, estimate=x) for name, x in returns.items()}
        files = (folder_of(screening).result / results.SCORES for screening in screenings)
        return {name: s for file in files for name, s in json.loads(file.read_bytes()).items()}

    outside = {name: Path(p.source) for name, p in params.policies.items() if p.is_for(dataset)}
    # A sweep could have thousands of runs, so only its finalists are in the table.
    listed = [
        n for n, s in snapshots.items() if has_table and n == s.run.name and not s.run.variant
    ]
    everyone = {name: snapshot.path for name, snapshot in snapshots.items()} | outside

    def judged() -> Files:
        return _read({name: everyone[name] for name in (*listed, *finalists(scores()), *outside)})

    behind = [screening.fingerprint for screening in screenings] if by == "logs" else scores()
    inputs = {
        "scores": Input(digest(behind), scores),
        "policies": file_input(list(everyone.values()), [list(everyone), listed, behind], judged),
    }
    own = {"episodes": params.evaluate.episodes, "among": len(everyone), "has_table": has_table}
    plan = SelectPlan(by=by, **dict(shared) | own)
    if by == "logs" or has_table:
        yield job(dataset, work, plan, inputs | model, *algorithms, after=(fitting, *screenings))
    else:
        yield job(dataset, work, plan, inputs, *algorithms)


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


def _read(paths: dict[str, Path]) -> Files:
    return {name: (path.suffix.lower(), path.read_bytes()) for name, path in paths.items()}


def fit_model(plan: EstimateSettings, context: Context, buffer: Buffer) -> Iterator[Progress]:
    judge = Judge(buffer, plan)
    yield Progress(
        1, 1, {_MODEL: b"" if judge.logs.shortfall() else encode(judge.estimators.model())}
    )


def screen(
    plan: EstimateSettings, context: Context, buffer: Buffer, model: bytes, policies: Files
) -> Iterator[Progress]:
    scores = selection.screen(
        Judge(buffer, plan, decode(model) if model else None), _loaded(policies)
    )
    yield Progress(1, 1, {results.SCORES: json_bytes(scores)})


def work(
    plan: SelectPlan,
    context: Context,
    buffer: Buffer,
    scores: dict[str, Score],
    policies: Files,
    model: bytes = b"",
) -> Iterator[Progress]:
    judge, loaded = Judge(buffer, plan, decode(model) if model else None), _loaded(policies)
    found = judge.evidence(loaded, plan.has_table) if plan.by == "logs" or plan.has_table else {}
    if plan.by == "logs":
        pick = selection.pick_from_logs(judge, found, plan.among)
    else:
        best = {name: loaded[name] for name in finalists(scores)[:1]}
        pick = selection.pick_in_simulator(judge, best, plan.among)
    files, file = {results.SCORES: results.metadata_bytes({"scores": scores})}, None
    if pick["name"]:
        suffix, content = policies[pick["name"]]
        files[file := f"policy{suffix}"] = content
    files[results.PICK] = results.metadata_bytes(pick | judge.logs.units() | {"policy": file})
    if plan.has_table:
        files[results.ESTIMATION] = results.metadata_bytes(
            {"gamma": plan.gamma, **judge.logs.units()}
        )
        files[results.ESTIMATES] = judge.table(loaded, found).to_csv(lineterminator="\n").encode()
    yield Progress(1, 1, files)


def _loaded(policies: Files) -> dict[str, Candidate]:
    loaded: dict[str, Candidate] = {}
    for name, file in policies.items():
        with error_context(f"policies.{name}"):
            loaded[name] = policy_from(*file)
    return loaded
