"""Where things lie in an experiment folder. dvc.yaml names the same paths."""

import os
from pathlib import Path
from typing import NamedTuple

PARAMS = Path("params.yaml")
STAGES = Path("dvc.yaml")
VERSIONS = Path("versions.json")
BEHAVIORS = Path("data/behaviors")
BUFFERS = Path("data/buffers")
MIXTURES = Path("data/mixtures")
RUNS = Path("data/runs")
EVALUATIONS = Path("data/evaluations")
BEHAVIOR_EVALUATIONS = EVALUATIONS / "_behaviors"
ESTIMATES = Path("data/estimates")
REPORTS = Path("reports")


def buffer(dataset: str) -> Path:
    return BUFFERS / f"{dataset}.parquet"


def mixture(name: str) -> Path:
    return MIXTURES / f"{name}.parquet"


class Run(NamedTuple):
    """One offline training. Without a sweep, its variant is empty."""

    dataset: str
    agent: str
    variant: str
    seed: int

    @property
    def name(self) -> str:
        """Among those of its dataset."""
        return "/".join(filter(None, [self.agent, self.variant, f"seed-{self.seed}"]))

    @property
    def trained(self) -> Path:
        return RUNS / self.dataset / self.name

    @property
    def evaluated(self) -> Path:
        return EVALUATIONS / self.dataset / self.name

    def snapshot_name(self, update: int, updates: int) -> str:
        return self.name if update == updates else f"{self.name}@{update}"


def checkout() -> Path:
    """The main checkout, also for an experiment that DVC runs in a temporary copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def work() -> Path:
    """Job folders and undelivered runs, shared by all of a checkout's experiments."""
    return checkout() / ".offrl"


def jobs() -> Path:
    return work() / "jobs"


def is_outdated() -> bool:
    """Whether dvc.yaml is that of offrl 0.1."""
    return STAGES.exists() and b"python -m pipeline train" in STAGES.read_bytes()
