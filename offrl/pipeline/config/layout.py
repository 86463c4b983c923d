"""Where things lie in an experiment folder. dvc.yaml names the same paths."""

import os
from pathlib import Path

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


def run(dataset: str, agent: str, seed: int) -> Path:
    return RUNS / dataset / agent / f"seed-{seed}"


def evaluation(dataset: str, agent: str, seed: int) -> Path:
    return EVALUATIONS / dataset / agent / f"seed-{seed}"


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
