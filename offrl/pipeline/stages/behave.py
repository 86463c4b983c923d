from collections.abc import Iterator

from offrl.core.buffer import Buffer
from offrl.datasets.parquet import buffer_bytes
from offrl.engine.devices import device_for
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.jobs.job import Context, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, start_input
from offrl.pipeline.stages.running import bring_up_to_date, complete, folder_of
from offrl.pipeline.stages.train import advancing, run_files, starting_policy
from offrl.pipeline.tracking.live import live_curves
from offrl.policies.snapshots import decode
from offrl.training.online import OnlineTraining
from offrl.training.settings import BehaviorPlan


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    bring_up_to_date(grid, ("behave", name))
    with live_curves(grid.params.tracking) as listen:
        (job,) = complete(grid, guard, listen)
    folder_of(job).copy_to(job.output)
    if step := results.read_metadata(job.output / results.RUN)["diverged_at"]:
        print(f"warning: {name} diverged at step {step:,}, so its experience ends there")


def plans(grid: Grid, name: str) -> list[BehaviorPlan]:
    return [grid.behavior_plan(name)]


def jobs(grid: Grid, name: str) -> list[Job]:
    plan, source = grid.behavior_plan(name), grid.start_recipe(name)
    algorithms = (recipe.algorithm for recipe in (plan.recipe, source) if recipe)
    code, inputs = (
        grid.digests.job("behave", *algorithms, env=plan.env),
        start_input(grid.graph.start(name)),
    )
    if dataset := grid.graph.replay(name):
        inputs["replay"] = buffer_input(layout.buffer(dataset))
    memory = grid.collecting_memory(plan) + sum(given.size for given in inputs.values())
    device = device_for(plan.recipe, grid.params.compute.device)
    return [Job(name, layout.BEHAVIORS / name, work, plan, inputs, code, memory, device=device)]


def work(
    plan: BehaviorPlan, context: Context, start: bytes | None = None, replay: Buffer | None = None
) -> Iterator[Progress]:
    saved = decode(context.checkpoint) if context.checkpoint else None
    training = OnlineTraining(plan, context.device, saved, starting_policy(start), replay)
    yield from advancing(training)
    files = run_files(training, plan, best_update=training.best_update)
    files[results.EXPERIENCE] = buffer_bytes(training.experience())
    yield Progress(training.done, training.total, files)
