"""Judges each run's last snapshot, and the outside policies, from each dataset's rows alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offrl.core.buffer import Buffer
from offrl.core.errors import error_context
from offrl.core.files import digest, write_atomically
from offrl.datasets.parquet import read_header
from offrl.estimation.logs import Logs
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation.judging import judge
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.jobs.job import Code, Context, Job, Progress
from offrl.pipeline.stages.guard import InputGuard
from offrl.pipeline.stages.inputs import buffer_input, file_input
from offrl.pipeline.stages.running import complete, folder_of
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode, snapshots_in


def run(grid: Grid, guard: InputGuard) -> None:
    for job in (done := complete(grid, guard)):
        folder_of(job).copy_to(job.output)
    # Also because DVC warns of an empty folder.
    index = results.metadata_bytes({"datasets": [job.label for job in done]})
    write_atomically(layout.ESTIMATES / "index.json", index)


def plans(grid: Grid) -> list[EstimateSettings]:
    section = grid.params.evaluate
    return [EstimateSettings(gamma=section.gamma, seed=section.seed, episodes=section.episodes)]


def jobs(grid: Grid) -> list[Job]:
    params, found = grid.params, []
    for dataset in params.datasets:
        spec = read_header(layout.buffer(dataset))[0].spec
        outside = {name: Path(p.source) for name, p in params.policies.items() if p.is_for(dataset)}
        files = dict(_last_snapshots(grid, dataset)) | outside
        if not (files and params.is_estimated(dataset, spec)):
            continue

        def read(files: dict[str, Path] = files) -> dict[str, tuple[str, bytes]]:
            return {name: (path.suffix.lower(), path.read_bytes()) for name, path in files.items()}

        inputs = {
            "buffer": buffer_input(layout.buffer(dataset)),
            "policies": file_input(list(files.values()), list(files), read),
        }
        algorithms = [a for agent in params.agents for a in params.algorithms("agents", agent)]
        parts = [grid.digests.job("estimate_logs", algorithm, spec.env) for algorithm in algorithms]
        code = Code(
            digest([part.digest for part in parts]),
            tuple(dict.fromkeys(module for part in parts for module in part.modules)),
            {name: path for part in parts for name, path in part.files.items()},
        )
        found.append(Job(dataset, layout.ESTIMATES / dataset, work, plans(grid)[0], inputs, code))
    return found


def _last_snapshots(grid: Grid, dataset: str) -> Iterator[tuple[str, Path]]:
    for agent in grid.params.agents:
        for seed in grid.params.seeds:
            trained = layout.run(dataset, agent, seed)
            if results.read_metadata(trained / results.RUN)["diverged_at"] is None:
                snapshots = snapshots_in(trained)
                yield f"{agent}/{trained.name}", snapshots[max(snapshots)]


def work(
    plan: EstimateSettings, context: Context, buffer: Buffer, policies: dict[str, tuple[str, bytes]]
) -> Iterator[Progress]:
    loaded: dict[str, Any] = {}
    for name, (suffix, data) in policies.items():
        with error_context(f"policies.{name}"):
            loaded[name] = (
                OnnxPolicy(data) if suffix == ".onnx" else Policy.from_snapshot(decode(data))
            )
    about = {
        "gamma": plan.gamma,
        "is_cost": buffer.header.spec.objective == "cost",
        "is_unbroken": Logs(buffer, plan.gamma, plan.seed).is_unbroken,
    }
    table = judge(buffer, loaded, plan).to_csv(lineterminator="\n").encode()
    yield Progress(
        1, 1, {results.ESTIMATION: results.metadata_bytes(about), results.ESTIMATES: table}
    )
