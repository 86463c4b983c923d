"""`offrl import` and `offrl inspect`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.buffer import Array
from pipeline.core.errors import UserError
from pipeline.storage.buffers import read_buffer, read_header, read_sim_states
from pipeline.storage.names import read_yaml
from pipeline.storage.params import FileDataset
from pipeline.storage.parsing import parse
from pipeline.storage.summary import summarise


def import_file(
    source: Path, out: Path, named: dict[str, Any], columns: list[str], settings: list[str]
) -> None:
    from pipeline.storage.formats.opening import ImportedFile
    from pipeline.storage.selection import save_selection

    if out.suffix != ".parquet":
        raise UserError(f"{out} should end in .parquet")
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"writing {out} would change the source; choose another place")
    given = {key: value for key, value in named.items() if value is not None}
    if str(given.get("env")).lower() in ("none", "null"):
        given["env"] = None
    given["columns"] = {role: names.split(",") for role, names in map(_key_and_value, columns)}
    for key, value in map(_key_and_value, settings):
        given[key] = value if key == "decimal" else read_yaml(value)
    entry = parse(FileDataset, {"kind": "file", "source": str(source), **given}, "")
    if entry.growing or entry.group:
        raise UserError("growing and group belong on the dataset's line in params.yaml")
    data = ImportedFile(source, entry)
    save_selection(out, data, **entry.model_dump(include={"rows", "fraction", "seed", "restore"}))
    header, rows = read_header(out)
    print(f"{out}: {rows:,} rows, {header.spec.observation} → {header.spec.action}")
    for key, value in header.provenance.items():
        print(f"  {key.replace('_', ' ')}: {value}")
    print(f"`offrl inspect {out}` shows its episodes, and anything suspicious.")


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"'{text}' should have the form KEY=VALUE")
    return key, value


def describe(path: Path) -> None:
    if path.suffix != ".parquet":
        raise UserError(f"{path} is not a buffer; `offrl import` converts it")
    buffer = read_buffer(path)
    facts, spec = summarise(buffer), buffer.header.spec
    states, returns = read_sim_states(path, np.arange(0)), facts["episode_return"]
    lines = {
        "rows": f"{facts['rows']:,}" + ", growing during training" * facts["growing"],
        "episodes": f"{facts['episodes']:,}: "
        + "{terminated:,} terminated, {truncated:,} truncated, {cut:,} cut short".format(
            **facts["endings"]
        ),
        "episode return": "no episode is whole"
        if returns["mean"] is None
        else "mean {mean:,.5g}, sd {std:,.4g}, from {min:,.5g} to {max:,.5g}".format(**returns),
        "environment": facts["env"] or "no simulator",
        "simulator state": "none" if states is None else f"{states.shape[1]} values a row",
        "observation": f"{spec.observation}, {_ranges(buffer.observation)}",
        **{f"  {key}": f"{width} values" for key, width in spec.observation.parts},
        "action": f"{spec.action}, {_ranges(buffer.action)}",
        "reward": _ranges(buffer.reward),
    }
    for key, value in facts["provenance"].items():
        lines.setdefault(
            key.replace("_", " "), value if isinstance(value, str) else json.dumps(value)
        )
    for name, text in lines.items():
        print(f"{name:<16} {text}")
    for warning in facts["warnings"]:
        print(f"{'suspicious':<16} {warning}")


def _ranges(column: Array) -> str:
    """By dimension where there are few, and overall where there are many."""
    lows, highs = np.atleast_1d(column.min(0)), np.atleast_1d(column.max(0))
    pairs = zip(lows, highs, strict=True) if len(lows) <= 6 else [(lows.min(), highs.max())]
    return ", ".join(f"[{low:.4g}, {high:.4g}]" for low, high in pairs)
