"""The structure of params.yaml. Algorithms' own settings need torch, and are checked by `Grid`."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr

from pipeline.core.errors import UserError, blaming, suggest
from pipeline.core.plans import EvaluateSettings, Exploration, Steps, TrainSettings
from pipeline.core.settings import Count, Flag, Fraction, Natural, NonNegative, Real, Settings
from pipeline.core.spaces import EnvSpec
from pipeline.storage import layout
from pipeline.storage.names import NAME, check_names, read_yaml
from pipeline.storage.parsing import parse


def _plain_path(path: str) -> str:
    if path.startswith("~") or "://" in path or not path:
        raise ValueError("should be a relative or absolute path; DVC does not expand '~'")
    return path


SourcePath = Annotated[StrictStr, AfterValidator(_plain_path)]


class OwnEnv(Settings):
    env: StrictStr | None = None
    env_kwargs: dict[str, Any] = {}

    @property
    def names_env(self) -> bool:
        """`env: null` says that there is no simulator, which differs from saying nothing."""
        return "env" in self.model_fields_set

    def env_spec(self, default: str | None = None) -> EnvSpec | None:
        name = self.env if self.names_env else default
        return EnvSpec(id=name, kwargs=self.env_kwargs) if name else None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class ImportOptions(OwnEnv):
    """What a file does not say about itself."""

    columns: dict[str, StrictStr | list[StrictStr]] = {}
    # Why an episode ended where the file has only `done`: at this length it was cut off…
    time_limit: Count | None = None
    # …or every such end means this.
    done_means: Literal["terminated", "truncated"] | None = None
    # Without an environment: the number of discrete values, or the bounds of continuous actions.
    discrete_actions: Count | None = None
    discrete_observations: Count | None = None
    action_low: Annotated[list[Real], BeforeValidator(_listed)] | None = None
    action_high: Annotated[list[Real], BeforeValidator(_listed)] | None = None
    decimal: Literal[".", ","] | None = None


class _Dataset(Settings):
    source: SourcePath
    seed: Natural = 0
    group: Annotated[StrictStr, Field(pattern=f"^{NAME.pattern}$")] | None = None
    rows: Count | None = None
    fraction: Annotated[Fraction, Field(gt=0)] | None = None
    growing: Flag = False
    restore: Flag = True


class ReplayDataset(_Dataset):
    kind: Literal["replay"]


class RolloutDataset(_Dataset, Exploration, OwnEnv):
    kind: Literal["rollout"]
    steps: Steps

    @property
    def from_onnx(self) -> bool:
        return self.source.lower().endswith(".onnx")


class FileDataset(_Dataset, ImportOptions):
    kind: Literal["file"]


Dataset = ReplayDataset | RolloutDataset | FileDataset
_KINDS: dict[str, type[Dataset]] = {
    "replay": ReplayDataset,
    "rollout": RolloutDataset,
    "file": FileDataset,
}


class Mixture(ImportOptions):
    first: SourcePath
    second: SourcePath

    @property
    def sources(self) -> list[Path]:
        return [Path(self.first), Path(self.second)]


def _workers(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and value > 0):
        raise ValueError("should be auto or a whole number above 0")
    return value


class Compute(Settings):
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray_address: StrictStr | None = None
    checkpoint_seconds: NonNegative = 30.0

    def on_cpu(self) -> "Compute":
        """For work that is bound by the simulator."""
        return self.model_copy(update={"device": "cpu"})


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
    train: TrainSettings
    evaluate: EvaluateSettings
    compute: Compute = Compute()
    tracking: Tracking = Tracking()

    def dataset(self, name: str) -> Dataset:
        entry = self.datasets[name]
        kind = entry.get("kind") if isinstance(entry, dict) else None
        if not isinstance(kind, str) or kind not in _KINDS:
            raise UserError(f"datasets.{name}.kind: got {kind!r}; {suggest(str(kind), _KINDS)}")
        return parse(_KINDS[kind], entry, f"datasets.{name}")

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

    def cells(self) -> list[tuple[str, str]]:
        return list(product(self.datasets, self.agents))


def load_params(source: Path | str = layout.PARAMS) -> Params:
    """From a file, or from its text."""
    data = read_yaml(source)
    check_names(data)
    with blaming("params.yaml"):
        if isinstance(data.get("mixtures"), dict):
            for name, entry in data["mixtures"].items():
                parse(Mixture, entry, f"mixtures.{name}")
        params = parse(Params, data, "")
        try:
            TopologicalSorter(params.made_files()).prepare()
        except CycleError as error:
            circle = " → ".join(path.stem for path in error.args[1])
            raise UserError(f"sources go round in a circle: {circle}") from None
    return params
