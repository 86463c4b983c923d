"""What an MLflow run is made from, and the outbox that keeps it while the server is down."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from offrl.core.files import digest, file_digest, write_atomically
from offrl.core.settings import Settings
from offrl.pipeline.config import layout
from offrl.pipeline.jobs.folder import JobFolder

_RECORD = "record.json"


class RunInfo(Settings):
    """What is known of a run when its training starts."""

    key: str
    job: str
    name: str
    params: dict[str, str]
    tags: dict[str, str]

    def times(self) -> list[tuple[float | None, float]]:
        """Of its training, unless that was done elsewhere."""
        return JobFolder(layout.jobs(), self.job).times()


class Record(RunInfo):
    """A finished, evaluated run."""

    experiment: str
    evaluation: str  # a digest of the results, which tells a recomputed one from the old
    report: str = ""  # the digest of the report's files, which change with the other runs
    # These depend on the other runs too, and are sent again whenever the report is.
    report_metrics: dict[str, float] = {}
    report_tags: dict[str, str] = {}
    dataset: dict[str, str] | None = None
    files: dict[str, Path]  # by their path among the run's artifacts
    snapshot: Path | None
    last_update: int = 0  # that snapshot's


def run_info(output: Path, fingerprint: str, settings: Mapping[str, Any]) -> RunInfo:
    """For the training job that writes to `output`."""
    settings = dict(settings)
    recipe = settings.pop("recipe")
    if output.parent == layout.BEHAVIORS:
        name, labels = f"behavior/{output.name}", {"role": "behavior", "behavior": output.name}
    else:
        dataset, agent, *variant, _ = output.relative_to(layout.RUNS).parts
        name = output.relative_to(layout.RUNS).as_posix()
        labels = {"role": "agent", "dataset": dataset, "agent": agent}
        labels |= {"variant": variant[0], "sweep": f"{dataset}/{agent}"} if variant else {}
    tags = labels | {"seed": str(settings["seed"]), "algorithm": recipe["algorithm"]}
    if experiment := os.environ.get("DVC_EXP_NAME"):
        tags["dvc_experiment"] = experiment
    params = flatten({"algorithm": recipe["algorithm"], **recipe["config"], **settings})
    return RunInfo(
        key=digest([fingerprint, name]), job=fingerprint, name=name, params=params, tags=tags
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value)
    return flat


def outbox() -> Path:
    return layout.work() / "outbox"


def _folder(record: Record) -> Path:
    return outbox() / digest([record.experiment, record.key, record.evaluation])


def keep(record: Record) -> None:
    """With copies of its files, because the workspace may change or vanish before delivery."""

    def kept(path: Path) -> Path:
        name = file_digest(path)
        write_atomically(_folder(record) / name, path.read_bytes())
        return Path(name)

    files = {name: kept(path) for name, path in record.files.items()}
    copy = record.model_copy(
        update={"files": files, "snapshot": record.snapshot and kept(record.snapshot)}
    )
    write_atomically(_folder(record) / _RECORD, copy.model_dump_json().encode())


def discard(record: Record) -> None:
    """Once it is delivered, a copy in the outbox could only bring back an old page."""
    (_folder(record) / _RECORD).unlink(missing_ok=True)
    shutil.rmtree(_folder(record), ignore_errors=True)


def undelivered() -> Iterator[Record]:
    for path in sorted(outbox().glob(f"*/{_RECORD}")):
        record, folder = Record.model_validate_json(path.read_bytes()), path.parent
        files = {name: folder / file for name, file in record.files.items()}
        snapshot = record.snapshot and folder / record.snapshot
        yield record.model_copy(update={"files": files, "snapshot": snapshot})
