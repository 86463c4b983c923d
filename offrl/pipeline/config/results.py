"""The small files that training and evaluation leave: metadata as JSON, and curves as CSV."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offrl.core.errors import UserError
from offrl.core.files import json_bytes

FORMAT = 1
RUN = "run.json"
LOSSES = "losses.csv"
EXPERIENCE = "experience.parquet"
EVALUATION = "evaluation.json"
CURVE = "evaluation.csv"
PAIRS = "pairs.csv"
ESTIMATION = "estimation.json"
ESTIMATES = "estimates.csv"
CHECKPOINT = "checkpoint.safetensors"
SCORES = "scores.json"
PICK = "pick.json"
SELECTION = "selection.json"


def metadata_bytes(metadata: Mapping[str, Any]) -> bytes:
    return json_bytes({"format": FORMAT, **metadata})


def read_metadata(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} is missing; run `dvc repro` or `dvc pull`")
    metadata = json.loads(path.read_bytes())
    if (version := metadata.pop("format")) > FORMAT:
        raise UserError(f"{path} has results format {version}; upgrade offrl to read it")
    return metadata


def table_bytes(rows: Sequence[Mapping[str, float]]) -> bytes:
    """Numbers by column. One that is missing or not finite is left empty."""
    text = io.StringIO()
    columns = dict.fromkeys(["update", *(name for row in rows for name in row)])
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: x for name, x in row.items() if math.isfinite(x)} for row in rows)
    return text.getvalue().encode()


def read_table(path: Path, only_update: float | None = None) -> list[dict[str, float]]:
    header, *lines = path.read_text().splitlines()
    if only_update is not None:
        lines = [line for line in lines if float(line.partition(",")[0]) == only_update]
    rows = csv.DictReader([header, *lines])
    return [{name: float(x) for name, x in row.items() if x} for row in rows]


def diverged_at(training: Mapping[str, Any], evaluation: Mapping[str, Any]) -> int | None:
    """Finite weights can still overflow when they are used, so evaluation may find it first."""
    found = [metadata["diverged_at"] for metadata in (training, evaluation)]
    return min((update for update in found if update is not None), default=None)
