from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offrl.core.errors import UserError, error_context
from offrl.core.files import file_digest
from offrl.datasets.importing import ImportedLog
from offrl.datasets.parquet import buffer_bytes, read_buffer
from offrl.datasets.selection import Selected, Source
from offrl.datasets.summary import describe_provenance
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.params import FileDataset, RolloutDataset
from offrl.pipeline.jobs.job import Context, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import file_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode, encode, snapshots_in
from offrl.training.collecting import Collector
from offrl.training.settings import RolloutPlan


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    rolled_out = complete(grid, guard) if plans(grid, name) else []
    with error_context(f"datasets.{name}"):
        save(grid, name, *rolled_out)


def save(grid: Grid, name: str, job: Job | None = None) -> None:
    entry = grid.params.dataset(name)
    path = Path(entry.source)
    source: Source
    provenance: dict[str, Any] = {"kind": entry.kind, "source": entry.source}
    if isinstance(entry, FileDataset):
        source = ImportedLog(path, entry)
        grid.check_agents(name, source.header.spec)
        for key, value in describe_provenance(source.header.provenance):
            print(f"  {key}: {value}")
    elif isinstance(entry, RolloutDataset) and job:
        source = read_buffer(folder_of(job).result / results.EXPERIENCE, sim_state=True)
        provenance |= job.settings.model_dump(exclude={"env"})
        if entry.from_onnx:
            provenance["policy_md5"] = file_digest(path)
        else:
            provenance["snapshot"] = results.read_metadata(path / results.RUN)["best_update"]
    else:
        source = read_buffer(path / results.EXPERIENCE, sim_state=True)
    # With its simulator states, whatever `restore` says, so that changing that retrains nothing.
    Selected(source, entry, provenance).save(layout.buffer(name))


def plans(grid: Grid, name: str) -> list[RolloutPlan]:
    """One for a rollout, and none for any other kind of dataset."""
    entry = grid.params.dataset(name)
    return [grid.rollout_plan(name, entry)] if isinstance(entry, RolloutDataset) else []


def jobs(grid: Grid, name: str) -> list[Job]:
    if not (found := plans(grid, name)):
        return []
    (plan,), source, algorithm = found, Path(grid.params.dataset(name).source), None
    if behavior := grid.params.behavior_of(name):
        if (best := results.read_metadata(source / results.RUN)["best_update"]) is None:
            raise UserError(f"datasets.{name}: its behavior diverged before its first snapshot")
        source, algorithm = (
            snapshots_in(source)[best],
            grid.behavior_plan(behavior).recipe.algorithm,
        )
    inputs = {"snapshot" if behavior else "onnx": file_input([source], "bytes", source.read_bytes)}
    code, memory = (
        grid.digests.job("collect", algorithm, env=plan.env),
        grid.collecting_memory(plan),
    )
    return [Job(name, layout.buffer(name), work, plan, inputs, code, memory)]


def work(
    plan: RolloutPlan, context: Context, snapshot: bytes = b"", onnx: bytes = b""
) -> Iterator[Progress]:
    policy = OnnxPolicy(onnx) if onnx else Policy.from_snapshot(decode(snapshot))
    saved = decode(context.checkpoint) if context.checkpoint else None
    collector = Collector(plan, policy.acting_in, saved)
    while not collector.finished:
        collector.advance()
        total = max(collector.rows, plan.steps)
        yield Progress(collector.rows, total, save=lambda: encode(collector.save()))
    yield Progress(plan.steps, plan.steps, {results.EXPERIENCE: buffer_bytes(collector.buffer())})
