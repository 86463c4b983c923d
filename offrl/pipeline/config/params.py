"""The structure of params.yaml. Algorithms' own settings need torch, and are checked by `Grid`."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr

from offrl.core.errors import UserError, error_context, suggest
from offrl.core.files import local_path
from offrl.core.modules import module_of
from offrl.core.parsing import parse
from offrl.core.settings import (
    Device,
    Natural,
    NonNegative,
    Settings,
    Steps,
)
from offrl.core.spaces import EnvSpec, Spec
from offrl.datasets.options import ImportOptions, OwnEnv, Selection
from offrl.evaluation.settings import EvaluateSection
from offrl.pipeline.config import layout
from offrl.pipeline.config.agents import Variant, variants_of
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.names import NAME, check_names, read_yaml
from offrl.simulators.exploration import Exploration
from offrl.training.settings import TrainSettings


def _plain_path(path: str) -> str:
    local_path(path)
    if path.startswith("~") or not path:
        raise ValueError("should be a relative or absolute path; DVC does not expand '~'")
    return path


SourcePath = Annotated[StrictStr, AfterValidator(_plain_path)]


class _Dataset(Selection):
    source: SourcePath
    group: Annotated[StrictStr, Field(pattern=f"^{NAME.pattern}$")] | None = None


class EnvEntry(OwnEnv):
    # Files and folders that the environment reads, beyond those that a trial run of it opens.
    env_files: list[SourcePath] = []


class ReplayDataset(_Dataset):
    kind: Literal["replay"]


class RolloutDataset(_Dataset, Exploration, EnvEntry):
    kind: Literal["rollout"]
    steps: Steps

    @property
    def from_onnx(self) -> bool:
        return self.source.lower().endswith(".onnx")


class FileDataset(_Dataset, ImportOptions, EnvEntry):
    kind: Literal["file"]


Dataset = ReplayDataset | RolloutDataset | FileDataset
_KINDS: dict[str, type[Dataset]] = {
    "replay": ReplayDataset,
    "rollout": RolloutDataset,
    "file": FileDataset,
}


class Mixture(ImportOptions, EnvEntry):
    first: SourcePath
    second: SourcePath

    @property
    def sources(self) -> list[Path]:
        return [Path(self.first), Path(self.second)]


class OutsidePolicy(Settings):
    source: SourcePath  # an ONNX file or a snapshot
    datasets: list[StrictStr] | None = None  # by default all

    def is_for(self, dataset: str) -> bool:
        return self.datasets is None or dataset in self.datasets


def _workers(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and value > 0):
        raise ValueError("should be auto or a whole number above 0")
    return value


class Compute(Settings):
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)] = "auto"
    device: Device = "auto"
    ray_address: StrictStr | None = None
    checkpoint_seconds: NonNegative = 30.0


class Tracking(Settings):
    experiment: Annotated[StrictStr, Field(min_length=1, max_length=200)] = "offrl"


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("should not repeat a seed")
    return seeds


class Params(Settings):
    env: StrictStr | None
    seeds: Annotated[list[Natural], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]
    behaviors: dict[str, dict[str, Any]]
    datasets: Annotated[dict[str, Any], Field(min_length=1)]
    mixtures: dict[str, Mixture] = {}
    agents: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    policies: dict[str, OutsidePolicy] = {}
    train: TrainSettings
    evaluate: EvaluateSection
    compute: Compute = Compute()
    tracking: Tracking = Tracking()

    def dataset(self, name: str) -> Dataset:
        entry = self.datasets[name]
        kind = entry.get("kind") if isinstance(entry, dict) else None
        if not isinstance(kind, str) or kind not in _KINDS:
            raise UserError(f"datasets.{name}.kind: got {kind!r}; {suggest(str(kind), _KINDS)}")
        return parse(_KINDS[kind], entry, f"datasets.{name}")

    def behavior_env(self, name: str) -> EnvEntry:
        entry = self.behaviors[name]
        own = {key: entry[key] for key in EnvEntry.model_fields if key in entry}
        return parse(EnvEntry, own, f"behaviors.{name}")

    def environments(self) -> Iterator[tuple[str, EnvEntry, EnvSpec | None]]:
        """Each entry that may name an environment: its place, itself, and what it names."""
        for name in self.behaviors:
            yield f"behaviors.{name}", (own := self.behavior_env(name)), own.env_spec(self.env)
        for name in self.datasets:
            if isinstance(entry := self.dataset(name), EnvEntry):
                inherits = isinstance(entry, RolloutDataset) and entry.from_onnx
                yield f"datasets.{name}", entry, entry.env_spec(self.env if inherits else None)
        for name, mixture in self.mixtures.items():
            yield f"mixtures.{name}", mixture, mixture.env_spec()

    @cached_property
    def variants(self) -> dict[tuple[str, str], dict[str, Variant]]:
        """By dataset and agent, and then by name."""
        return {
            (dataset, agent): variants_of(
                self.agents[agent], f"agents.{agent}", dataset, self.datasets
            )
            for dataset, agent in self.cells()
        }

    def runs(self, dataset: str | None = None, agent: str | None = None) -> list[Run]:
        return [
            Run(*cell, variant, seed)
            for cell, variants in self.variants.items()
            if dataset in (None, cell[0]) and agent in (None, cell[1])
            for variant in variants
            for seed in self.seeds
        ]

    def variant(self, run: Run) -> Variant:
        return self.variants[run.dataset, run.agent][run.variant]

    def algorithms(self, section: str, name: str) -> list[str]:
        """Those that an agent or a behavior names. `Grid` refuses whatever is malformed here."""
        entries = (
            [v.entry for dataset in self.datasets for v in self.variants[dataset, name].values()]
            if section == "agents"
            else [self.behaviors[name]]
        )
        found = [entry.get("algorithm") for entry in entries]
        return list(dict.fromkeys(name for name in found if isinstance(name, str)))

    def own_code(self) -> dict[str, str]:
        """Each `module:Name` that the user has written here, and its place."""
        named = {env.id: f"{where}.env" for where, _, env in self.environments() if env}
        for section in ("behaviors", "agents"):
            for name in getattr(self, section):
                named |= dict.fromkeys(
                    self.algorithms(section, name), f"{section}.{name}.algorithm"
                )
        return {name: where for name, where in named.items() if module_of(name)}

    def behavior_of(self, dataset: str) -> str | None:
        """The behavior whose folder is this dataset's source."""
        source = Path(self.dataset(dataset).source)
        return source.name if source.parent == layout.BEHAVIORS else None

    def made_files(self) -> dict[Path, list[Path]]:
        """The buffers and mixtures that the pipeline writes, each with its sources."""
        buffers = {layout.buffer(name): [Path(self.dataset(name).source)] for name in self.datasets}
        return buffers | {layout.mixture(name): m.sources for name, m in self.mixtures.items()}

    def column_of(self, dataset: str) -> str:
        """Where the report puts it: replicates share their group's column."""
        return self.dataset(dataset).group or dataset

    def check_groups(self, envs: Mapping[str, str | None]) -> None:
        """`envs` has the environment's id for each dataset, as far as they are known."""
        first_in: dict[str, str] = {}
        for name, env in envs.items():
            first = first_in.setdefault(column := self.column_of(name), name)
            if env != envs[first]:
                raise UserError(
                    f"datasets.{name} ({env or 'no simulator'}) and datasets.{first} "
                    f"({envs[first] or 'no simulator'}) cannot be replicates in the group "
                    f"'{column}'; change a `group`"
                )

    def is_estimated(self, dataset: str, spec: Spec) -> bool:
        """Whether policies are judged from this dataset's rows."""
        by_default = not spec.env or any(p.is_for(dataset) for p in self.policies.values())
        wanted = self.evaluate.estimate
        return bool(spec.objective) and (by_default if wanted is None else wanted)

    def picks_by(self, spec: Spec) -> Literal["logs", "simulator"] | None:
        if spec.objective and spec.env and self.evaluate.select == "simulator":
            return "simulator"
        return "logs" if spec.objective and self.evaluate.estimate is not False else None

    def cells(self) -> list[tuple[str, str]]:
        return list(product(self.datasets, self.agents))


def load_params(source: Path | str = layout.PARAMS) -> Params:
    """From a file, or from its text."""
    if source == layout.PARAMS and layout.is_outdated():
        raise UserError("this folder is from an earlier offrl; run `offrl upgrade` in it")
    data = read_yaml(source)
    check_names(data)
    with error_context("params.yaml"):
        if isinstance(data.get("mixtures"), dict):
            for name, entry in data["mixtures"].items():
                parse(Mixture, entry, f"mixtures.{name}")
        params = parse(Params, data, "")
        try:
            TopologicalSorter(params.made_files()).prepare()
        except CycleError as error:
            circle = " → ".join(path.stem for path in error.args[1])
            raise UserError(f"sources go round in a circle: {circle}") from None
        _refuse_leftovers(params)
        params.runs()  # a sweep that is too large is refused at once
    return params


def _refuse_leftovers(params: Params) -> None:
    """DVC leaves the outputs of a renamed or removed entry on disk, and never updates them."""
    made = params.made_files()
    current = [*made, *(layout.BEHAVIORS / name for name in params.behaviors)]
    for output, sources in made.items():
        section = "datasets" if output.parent == layout.BUFFERS else "mixtures"
        for source in sources:
            path = Path(os.path.relpath(source))
            is_output = any(
                map(path.is_relative_to, (layout.BUFFERS, layout.MIXTURES, layout.BEHAVIORS))
            )
            if is_output and not any(map(path.is_relative_to, current)):
                raise UserError(
                    f"{section}.{output.stem}.source: no entry here makes '{source}', so it would "
                    f"be stale; {suggest(source.as_posix(), map(Path.as_posix, current))}"
                )
