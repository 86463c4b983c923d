"""`offrl plan`: what `dvc repro` would compute, and what that would cost."""

import contextlib
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from tabulate import tabulate

from offrl.core.errors import UserError
from offrl.core.spaces import Spec
from offrl.datasets.importing import ImportedLog
from offrl.datasets.options import ImportOptions
from offrl.engine.devices import device_for, usable_cards
from offrl.engine.numerics import repeatable
from offrl.pipeline.cli.costs import AgentCost, SimulatorCost
from offrl.pipeline.cli.dvc_repo import dvc_repo
from offrl.pipeline.config import layout
from offrl.pipeline.config.graph import Node
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.params import FileDataset, Params, RolloutDataset, load_params
from offrl.pipeline.jobs.local import WORKER_MEMORY, cores
from offrl.pipeline.jobs.progress import duration
from offrl.pipeline.stages.dispatch import module_of_stage
from offrl.pipeline.stages.running import recover
from offrl.training.settings import BehaviorPlan, TrainPlan

_DVC_SECONDS = 0.7  # for each stage: hashing, the lock file and the check of names
_REPORT_SECONDS_PER_CELL, _PUBLISH_SECONDS_PER_RUN = 1.2, 0.4
_CHECKPOINT_SNAPSHOTS = 4  # a checkpoint also holds targets and Adam's moments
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
        self._agents: dict[str, AgentCost] = {}
        self._simulators: dict[str, SimulatorCost] = {}
        self._shape = functools.cache(self._find_shape)

    def stages(self) -> Iterator[Stage]:
        grid, params, due = self.grid, self.params, self._due()
        for name in params.behaviors:
            plan, left = grid.behavior_plan(name), len(due["behave", name])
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
            left = left or len(self._left(1, "evaluate_behavior", name))
            yield Stage(f"evaluate {name}", 1, left, seconds)
        for name in params.datasets:
            (spec, rows), entry = self._shape(name), params.dataset(name)
            simulator = self._simulator(spec)
            data = rows * (spec.row_bytes + (simulator.state_bytes if simulator else 0))
            rolling = 1.5 * rows * simulator.step if simulator and entry.kind == "rollout" else 0
            yield Stage(f"collect {name}", 1, len(due["collect", name]), rolling, data, 2 * data)
            grid.check_agents(name, spec)
            changed = 0
            for label in params.agents:
                runs, memory = params.runs(name, label), rows * spec.row_bytes
                training = due["train", name, label]
                evaluating = training | self._left(len(runs), "evaluate", name, label)
                costs = np.zeros((len(runs), 3))
                for index in evaluating:
                    costs[index] = self._run_costs(grid.train_plan(runs[index]), spec, rows)
                seconds, disk, _ = costs[list(training)].sum(0) / max(len(training), 1)
                yield Stage(
                    f"train {name} {label}", len(runs), len(training), seconds, disk, memory
                )
                seconds = costs[:, 2].sum() / max(len(evaluating), 1)
                yield Stage(
                    f"evaluate {name} {label}", len(runs), len(evaluating), seconds, 0, memory
                )
                changed += sum(grid.train_plan(runs[index]).snapshots for index in evaluating)
            if params.picks_by(spec):
                left = int(bool(changed or self._left(1, "estimate_logs")))
                seconds = _estimate_seconds(
                    params, name, spec, rows * len(due["collect", name]), changed
                )
                yield Stage(f"estimate {name}", 1, left, seconds)

    def _due(self) -> dict[Node, set[int]]:
        """The places of each stage's jobs that will run: all, if what it is made from changes."""
        graph, changed, due = self.grid.graph, _changed_datasets(), dict[Node, set[int]]()
        for node in graph.nodes:
            count = len(self.params.runs(*node[1:])) if node[0] == "train" else 1
            upstream = graph.upstream([path for paths in graph.inputs(node) for path in paths])
            if any(due[other] for other in upstream) or (
                node[0] == "collect" and node[1] in changed
            ):
                due[node] = set(range(count))
            else:
                due[node] = set() if node[0] == "mix" else self._left(count, *node)
        return due

    def _left(self, count: int, stage: str, *names: str) -> set[int]:
        with contextlib.suppress(UserError, OSError):  # its inputs are not there yet
            jobs = module_of_stage(stage).jobs(self.grid, *names)
            return {place for place, job in enumerate(jobs) if not recover(job)}
        return set(range(count))

    def _run_costs(self, plan: TrainPlan, spec: Spec, rows: int) -> tuple[float, float, float]:
        """Its training's seconds and bytes, and its evaluation's seconds."""
        agent = self._agent(plan, spec)
        return (
            agent.pretraining + plan.updates * agent.update,
            (plan.snapshots + _CHECKPOINT_SNAPSHOTS) * agent.snapshot_bytes,
            agent.evaluation(self._simulator(spec), self.params.evaluate, plan.snapshots, rows),
        )

    def _agent(self, plan: TrainPlan | BehaviorPlan, spec: Spec) -> AgentCost:
        # Rates and weights do not change what an update costs, so a sweep of them is timed once.
        sizes = {k: v for k, v in plan.recipe.config.items() if not isinstance(v, float)}
        key = f"{plan.recipe.algorithm} {sizes} {plan.precision} {spec}"
        if key not in self._agents:
            cards = usable_cards(device_for(plan.recipe, self.params.compute.device))
            self._agents[key] = AgentCost(
                plan.recipe, spec, plan.precision, next(iter(cards), "cpu")
            )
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


def _estimate_seconds(
    params: Params, name: str, spec: Spec, new_rows: int, snapshots: int
) -> float:
    """A rule of thumb: the model's fit grows with the rows, up to a limit."""
    listed = sum(not run.variant for run in params.runs(name)) * params.is_estimated(name, spec)
    by_model = params.picks_by(spec) == "logs"
    return 3 + 2 * listed + by_model * (40 * min(new_rows / 56_000, 1) + 0.15 * snapshots)


def _changed_datasets() -> set[str]:
    """Those whose entry, source or buffer DVC finds changed. Code edits seldom change data."""
    with dvc_repo() as repo:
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
    seconds += len(grid.params.cells()) * _REPORT_SECONDS_PER_CELL
    seconds += sum(s.left for s in due if s.name.startswith("train")) * _PUBLISH_SECONDS_PER_RUN
    memory = (parallel + 1) * WORKER_MEMORY + max(stage.memory for stage in due)
    disk = _COPIES * sum(stage.left * stage.disk for stage in due)
    print(f"\nTime:   about {duration(seconds)}, on {parallel} cores like this machine's")
    print(f"Memory: about {memory / 1e9:,.1f} GB\nDisk:   about {disk / 1e9:,.2f} GB more")
