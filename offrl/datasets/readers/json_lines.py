"""JSON with a step on each line, or with a batch of steps on each, as RLlib writes it."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from offrl.core.errors import UserError
from offrl.datasets.features import as_arrow
from offrl.datasets.readers.table import Table

_ROWS_AT_ONCE = 16_384


def open_json(path: Path) -> Table:
    first = islice(_steps(path), _ROWS_AT_ONCE)
    names = list(dict.fromkeys(name for step in first for name in step))

    def batches(used: list[str]) -> Iterator[pa.Table]:
        steps = _steps(path)
        while batch := list(islice(steps, _ROWS_AT_ONCE)):
            yield pa.table({name: as_arrow([step.get(name) for step in batch]) for name in used})

    return Table("JSON", names, batches)


def _steps(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        is_one_array = file.read(100).lstrip().startswith("[")
        file.seek(0)
        for number, text in enumerate([file.read()] if is_one_array else file, 1):
            try:
                records = (
                    json.loads(text) if is_one_array else [json.loads(text)] if text.strip() else []
                )
            except json.JSONDecodeError as error:
                line = number + error.lineno - 1
                raise UserError(f"line {line} is not a whole JSON object: {error.msg}") from None
            for record in records:
                if not isinstance(record, dict):
                    raise UserError(f"line {number} should hold an object with named values")
                yield from (dict(_leaves(step)) for step in _unbatched(record))


def _unbatched(record: dict[str, Any]) -> list[dict[str, Any]]:
    if len(policies := record.get("policy_batches", {})) > 1:
        raise UserError(f"it holds several agents' steps ({', '.join(policies)}); keep one's")
    record = next(iter(policies.values()), record)
    rewards = record.get("rewards")
    if not isinstance(rewards, list):
        return [record]
    if isinstance(record.get("obs"), str):
        raise UserError(
            "its observations are compressed pickles, which are never loaded; "
            "have RLlib write them with `output_compress_columns=[]`"
        )
    columns = {k: v for k, v in record.items() if isinstance(v, list) and len(v) == len(rewards)}
    return [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
