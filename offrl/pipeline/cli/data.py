"""`offrl import` and `offrl inspect`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.modules import import_named
from offrl.core.parsing import parse
from offrl.datasets.parquet import read_buffer, read_header, read_sim_states
from offrl.datasets.summary import summarise
from offrl.pipeline.config.names import read_yaml
from offrl.pipeline.config.params import FileDataset


def import_file(
    source: Path, out: Path, named: dict[str, Any], columns: list[str], settings: list[str]
) -> None:
    from offrl.datasets.importing import ImportedLog
    from offrl.datasets.selection import Selected

    if out.suffix != ".parquet":
        raise UserError(f"{out} should end in .parquet")
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"writing {out} would change the source; choose another place")
    given = {key: value for key, value in named.items() if value is not None}
    if given.get("env", "").lower() in ("none", "null"):
        given["env"] = None
    given["columns"] = {role: names.split(",") for role, names in map(_key_and_value, columns)}
    for key, value in map(_key_and_value, settings):
        given[key] = value if key == "decimal" else read_yaml(value)
    entry = parse(FileDataset, {"kind": "file", "source": str(source), **given}, "")
    if entry.growing or entry.group or entry.env_files:
        raise UserError("growing, group and env_files belong on the dataset's line in params.yaml")
    import_named(entry.env or "")
    Selected(ImportedLog(source, entry), entry).save(out, entry.restore)
    header, rows = read_header(out)
    world = header.spec.env.id if header.spec.env else "no simulator"
    print(f"{out}: {rows:,} rows, {header.spec}, {world}")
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
    summary, spec = summarise(buffer), buffer.header.spec
    states, returns = read_sim_states(path, np.arange(0)), summary["episode_return"]
    lines = {
        "rows": f"{summary['rows']:,}" + ", growing during training" * summary["growing"],
        "episodes": f"{summary['episodes']:,}: "
        + "{terminated:,} terminated, {truncated:,} truncated, {cut:,} cut short".format(
            **summary["endings"]
        ),
        "episode return": "no episode is whole"
        if returns["mean"] is None
        else "mean {mean:,.5g}, sd {std:,.4g}, from {min:,.5g} to {max:,.5g}".format_map(returns),
        "environment": summary["env"] or "no simulator",
        "simulator state": "none" if states is None else f"{states.shape[1]} values a row",
        "observation": f"{spec.observation}, {_ranges(buffer.observation)}",
        **{f"  {key}": f"{width} values" for key, width in spec.observation.parts},
        "action": f"{spec.action}, {_ranges(buffer.action)}",
        "reward": _ranges(buffer.reward),
    }
    for key, value in summary["provenance"].items():
        lines.setdefault(
            key.replace("_", " "), value if isinstance(value, str) else json.dumps(value)
        )
    for name, text in lines.items():
        print(f"{name:<16} {text}")
    for warning in summary["warnings"]:
        print(f"{'suspicious':<16} {warning}")


def _ranges(column: Array) -> str:
    """By dimension where there are few, and overall where there are many."""
    lows, highs = np.atleast_1d(column.min(0)), np.atleast_1d(column.max(0))
    pairs = zip(lows, highs, strict=True) if len(lows) <= 6 else [(lows.min(), highs.max())]
    return ", ".join(f"[{low:.4g}, {high:.4g}]" for low, high in pairs)
