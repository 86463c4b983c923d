"""What each stage is made from, including what DVC cannot see: `start_from` and `replay`."""

import functools
import os
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from offrl.core.errors import UserError, error_context, suggest
from offrl.pipeline.config import layout
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.params import Params

Node = tuple[str, ...]  # a stage's kind and names, such as ("train", "final", "bcq")


class Start(NamedTuple):
    path: Path  # a snapshot, or a folder whose last one is meant
    made_by: Run | str | None = None  # a run or a behavior, unless it is the user's own file


class Graph:
    def __init__(self, params: Params) -> None:
        self.params = params
        self._runs = {run.trained: run for run in params.runs()}
        self._made = params.made_files()
        self.nodes: list[Node] = [
            *(("behave", name) for name in params.behaviors),
            *(self._maker(path) or () for path in self._made),
            *(("train", *cell) for cell in params.cells()),
        ]
        self.inputs = functools.cache(self._find_inputs)
        with error_context("params.yaml"):
            try:
                order = TopologicalSorter({node: self._needs(node) for node in self.nodes})
                self.nodes = list(order.static_order())
            except CycleError as error:
                circle = " → ".join(" ".join(node) for node in error.args[1])
                raise UserError(
                    f"start_from or replay goes round in a circle: {circle}. Every agent trains "
                    "on every dataset, so put its `start_from` under `per_dataset`"
                ) from None

    def start(self, of: Run | str) -> Start | None:
        """Of a run, or of a behavior."""
        if isinstance(of, Run):
            entry, where, seed = self.params.variant(of).entry, f"agents.{of.agent}", of.seed
        else:
            entry, where = self.params.behaviors[of], f"behaviors.{of}"
            seed = entry.get("seed", 0)
        if (given := entry.get("start_from")) is None:
            return None
        with error_context(f"{where}.start_from"):
            return self._resolve(given, seed)

    def _resolve(self, given: Any, seed: Any) -> Start:
        if not isinstance(given, str) or not given:
            raise UserError(f"should be a snapshot's path or a run's folder, not {given!r}")
        path = Path(os.path.relpath(given))
        path = path / f"seed-{seed}" if path / f"seed-{seed}" in self._runs else path
        folder = path.parents[1] if path.parent.name == "snapshots" else path
        if folder in self._runs:
            return Start(path, self._runs[folder])
        if folder.parent == layout.BEHAVIORS and folder.name in self.params.behaviors:
            return Start(path, folder.name)
        if path.is_relative_to(layout.ESTIMATES):
            raise UserError("a pick depends on every run, so copy its file out of data/ first")
        if path.is_relative_to(layout.RUNS) or path.is_relative_to(layout.BEHAVIORS):
            choices = [*self._runs, *(layout.BEHAVIORS / name for name in self.params.behaviors)]
            fix = suggest(path.as_posix(), map(Path.as_posix, choices[:100]))
            raise UserError(f"no entry here makes '{given}'; {fix}")
        return Start(Path(given))

    def replay(self, behavior: str) -> str | None:
        """The dataset that it replays: by default, that of the run from which it starts."""
        start, datasets = self.start(behavior), self.params.datasets
        usual = start.made_by.dataset if start and isinstance(start.made_by, Run) else None
        name = self.params.behaviors[behavior].get("replay", usual)
        if name is not None and not (isinstance(name, str) and name in datasets):
            fix = suggest(str(name), datasets)
            raise UserError(f"behaviors.{behavior}.replay: no dataset {name!r}; {fix}")
        return name

    def _find_inputs(self, node: Node) -> tuple[list[Path], list[Path]]:
        """Its files and folders: those that dvc.yaml names, and those that it cannot."""
        kind, name, *agent = node
        if kind in ("collect", "mix"):
            return self._made[(layout.buffer if kind == "collect" else layout.mixture)(name)], []
        own: list[Run | str] = [*self.params.runs(name, *agent)] if agent else [name]
        unseen = [start.path for start in map(self.start, own) if start]
        if not agent and (dataset := self.replay(name)):
            unseen.append(layout.buffer(dataset))
        return [layout.buffer(name)] if agent else [], list(dict.fromkeys(unseen))

    def _maker(self, path: Path) -> Node | None:
        parts = (path := Path(os.path.relpath(path))).parts
        if path in self._made:
            return "collect" if path.parent == layout.BUFFERS else "mix", path.stem
        if path.is_relative_to(layout.BEHAVIORS) and parts[2] in self.params.behaviors:
            return "behave", parts[2]
        return ("train", *parts[2:4]) if path.is_relative_to(layout.RUNS) else None

    def _makers(self, paths: list[Path]) -> set[Node]:
        return {node for node in map(self._maker, paths) if node}

    def _needs(self, node: Node) -> list[Node]:
        return sorted(self._makers([path for paths in self.inputs(node) for path in paths]))

    def own_files(self, paths: list[Path]) -> list[Path]:
        """Those that no stage makes."""
        return [path for path in paths if not self._maker(path)]

    def upstream(self, paths: list[Path]) -> list[Node]:
        """The stages that make them, and all that those are made from, in order."""
        found = self._makers(paths)
        for node in reversed(self.nodes if found else ()):
            found.update(self._needs(node) if node in found else ())
        return [node for node in self.nodes if node in found]
