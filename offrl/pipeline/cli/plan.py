"""`offrl plan`: what `dvc repro` would compute, and what that would cost."""

import contextlib
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from tabulate import tabulate

from offrl.core.errors import UserError
from offrl.core.spaces import Spec
from offrl.datasets.importing import ImportedLog
from offrl.datasets.options import ImportOptions
from offrl.engine.devices import usable_cards
from offrl.engine.numerics import repeatable
from offrl.pipeline.cli.costs import AgentCost, SimulatorCost
from offrl.pipeline.config import layout
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.params import FileDataset, RolloutDataset, load_params
from offrl.pipeline.jobs.local import WORKER_MEMORY, cores
from offrl.pipeline.jobs.progress import duration
from offrl.pipeline.stages.dispatch import module_of_stage
from offrl.pipeline.stages.running import recover
from offrl.training.settings import BehaviorPlan, TrainPlan

_DVC_SECONDS = 0.7  # for each stage: hashing, the lock file and the check of names
_REPORT_SECONDS_PER_CELL, _PUBLISH_SECONDS_PER_RUN = 1.2, 0.4
_COPIES = 3  # of each output: in the workspace, in DVC's cache and in its job's folder


class Stage(NamedTuple):
    name: str
    jobs: int
    left: int
    seconds: float = 0.0  # for each job, on one core
    disk: float = 0.0  # bytes for each job
    memory: float = 0.0  # bytes of data, which its workers share


class Planner:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.params = grid, grid.params
        self.device = next(iter(usable_cards(self.params.compute.device)), "cpu")
        self._agents: dict[str, AgentCost] = {}
        self._simulators: dict[str, SimulatorCost] = {}
        self._shape = functools.cache(self._find_shape)

    def stages(self) -> Iterator[Stage]:
        grid, params, seeds = self.grid, self.params, len(self.params.seeds)
        new_behaviors = {n for n in params.behaviors if self._left(1, "behave", n)}
        new_data = _changed_datasets() | {
            name
            for name in params.datasets
            if params.behavior_of(name) in new_behaviors or self._left(1, "collect", name)
        }
        for name in params.behaviors:
            plan, left = grid.behavior_plan(name), int(name in new_behaviors)
            spec = grid.spec(plan.env, name)
            agent, simulator = self._agent(plan, spec), self._simulator(spec)
            assert simulator
            step = simulator.step + agent.act_alone + agent.update
            selecting = (
                plan.snapshots * plan.selection_episodes * simulator.episode * simulator.step
            )
            data = plan.steps * (spec.row_bytes + simulator.state_bytes)
            disk = data + plan.snapshots * agent.snapshot_bytes
            yield Stage(f"behave {name}", 1, left, plan.steps * step + selecting, disk, 4 * data)
            seconds = agent.evaluation(simulator, params.evaluate, plan.snapshots, plan.steps)
            left = left or self._left(1, "evaluate_behavior", name)
            yield Stage(f"evaluate {name}", 1, left, seconds)
        for name in params.datasets:
            (spec, rows), entry = self._shape(name), params.dataset(name)
            simulator = self._simulator(spec)
            data = rows * (spec.row_bytes + (simulator.state_bytes if simulator else 0))
            rolling = 1.5 * rows * simulator.step if simulator and entry.kind == "rollout" else 0
            yield Stage(f"collect {name}", 1, int(name in new_data), rolling, data, 2 * data)
            trains = False
            for label in params.agents:
                grid.check_agents(name, spec)
                training = grid.train_plan(name, label, seed=0)
                agent, memory = self._agent(training, spec), rows * spec.row_bytes
                left = seeds if name in new_data else self._left(seeds, "train", name, label)
                seconds = agent.pretraining + training.updates * agent.update
                disk = training.snapshots * agent.snapshot_bytes
                yield Stage(f"train {name} {label}", seeds, left, seconds, disk, memory)
                left = max(left, self._left(seeds, "evaluate", name, label))
                seconds = agent.evaluation(simulator, params.evaluate, training.snapshots, rows)
                yield Stage(f"evaluate {name} {label}", seeds, left, seconds, 0, memory)
                trains = trains or bool(left)
            if params.is_estimated(name, spec):
                left = int(trains or self._left(1, "estimate_logs") > 0)
                yield Stage(
                    f"estimate {name}", 1, left, _estimate_seconds(rows, seeds * len(params.agents))
                )

    def _left(self, count: int, stage: str, *names: str) -> int:
        with contextlib.suppress(UserError, OSError):  # its inputs are not there yet
            return sum(not recover(job) for job in module_of_stage(stage).jobs(self.grid, *names))
        return count

    def _agent(self, plan: TrainPlan | BehaviorPlan, spec: Spec) -> AgentCost:
        key = f"{plan.recipe!r} {plan.precision} {spec.observation} {spec.action}"
        if key not in self._agents:
            self._agents[key] = AgentCost(plan.recipe, spec, plan.precision, self.device)
        return self._agents[key]

    def _simulator(self, spec: Spec) -> SimulatorCost | None:
        if spec.env and repr(spec.env) not in self._simulators:
            self._simulators[repr(spec.env)] = SimulatorCost(spec)
        return self._simulators.get(repr(spec.env))

    def _find_shape(self, name: str) -> tuple[Spec, int]:
        """The spaces and the number of rows that the dataset will have."""
        entry, spec = self.params.dataset(name), self.grid.dataset_spec(name)
        if isinstance(entry, FileDataset):
            spec, rows = self._file_shape(Path(entry.source), entry)
        elif isinstance(entry, RolloutDataset):
            rows = entry.steps
        else:
            rows = self.grid.behavior_plan(str(self.params.behavior_of(name))).steps
        assert spec
        return spec, entry.rows or round(rows * (entry.fraction or 1))

    def _file_shape(self, path: Path, options: ImportOptions) -> tuple[Spec, int]:
        if path not in self.params.made_files():
            source = ImportedLog(path, options)
            return source.header.spec, len(source.ends)
        if path.parent == layout.BUFFERS:
            spec, rows = self._shape(path.stem)
        else:
            mixture = self.params.mixtures[path.stem]
            shapes = [self._file_shape(source, mixture) for source in mixture.sources]
            spec, rows = shapes[0][0], sum(rows for _, rows in shapes)
        return spec.model_copy(
            update={"env": options.env_spec()} if options.names_env else {}
        ), rows


def _estimate_seconds(rows: int, policies: int) -> float:
    """A rule of thumb: the model's fit grows with the rows, up to a limit."""
    return 10 + 70 * min(rows / 56_000, 1) + 3 * policies


def _changed_datasets() -> set[str]:
    """Those whose entry, source or buffer DVC finds changed. Code edits seldom change data."""
    from dvc.repo import Repo

    with Repo(".") as repo:
        status = repo.status(["collect"])
    return {
        stage.partition("@")[2]
        for stage, changes in status.items()
        for change in changes
        for paths in (change.values() if isinstance(change, dict) else [[""]])
        if any(path != layout.VERSIONS.name for path in paths)
    }


@repeatable()
def show_plan() -> None:
    grid = Grid(load_params())
    grid.check()
    start_up = time.time() - psutil.Process().create_time()  # every stage repeats it
    compute, stages = grid.params.compute, list(Planner(grid).stages())
    workers = cores() if compute.workers == "auto" else compute.workers
    parallel = workers if compute.ray_address else min(workers, cores())
    rows = [
        (s.name, s.jobs - s.left, s.left, duration(s.left * s.seconds) if s.left else "")
        for s in stages
    ]
    print(
        tabulate(rows, ["Stage", "Done", "To run", "Core time"], colalign=["left", *["right"] * 3])
    )
    if not (due := [stage for stage in stages if stage.left]):
        print("\nNothing to compute.")
        return
    seconds = len(due) * (min(start_up, 3) + _DVC_SECONDS)
    for kind in ("behave", "collect", "train", "evaluate", "estimate"):
        own = [stage for stage in due if stage.name.startswith(kind)]
        work = sum(stage.left * stage.seconds for stage in own)
        seconds += max(work / parallel, 0, *(stage.seconds for stage in own))
    cells = len(grid.params.cells())
    seconds += cells * (
        _REPORT_SECONDS_PER_CELL + len(grid.params.seeds) * _PUBLISH_SECONDS_PER_RUN
    )
    memory = (parallel + 1) * WORKER_MEMORY + max(stage.memory for stage in due)
    disk = _COPIES * sum(stage.left * stage.disk for stage in due)
    print(f"\nTime:   about {duration(seconds)}, on {parallel} cores like this machine's")
    print(f"Memory: about {memory / 1e9:,.1f} GB\nDisk:   about {disk / 1e9:,.2f} GB more")
