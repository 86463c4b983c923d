"""`offrl import` and `offrl inspect`."""

from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from offrl.core.errors import UserError
from offrl.core.modules import import_named
from offrl.core.parsing import parse
from offrl.datasets.parquet import read_buffer, read_header, read_sim_states
from offrl.datasets.summary import (
    describe_actions,
    describe_features,
    describe_provenance,
    summarise,
    value_range,
)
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
    entry = dataset_from_options(source, named, columns, settings)
    Selected(ImportedLog(source, entry), entry).save(out, entry.restore)
    header, rows = read_header(out)
    world = header.spec.env.id if header.spec.env else "no simulator"
    print(f"{out}: {rows:,} rows, {header.spec}, {world}")
    for key, value in describe_provenance(header.provenance):
        print(f"  {key}: {value}")
    print(f"`offrl inspect {out}` shows its episodes, and anything suspicious.")


def dataset_from_options(
    source: Path, named: dict[str, Any], columns: list[str], settings: list[str]
) -> FileDataset:
    given = {key: value for key, value in named.items() if value is not None}
    if given.get("env", "").lower() in ("none", "null"):
        given["env"] = None
    for key, value in map(_key_and_value, settings):
        given[key] = value if key == "decimal" else read_yaml(value)
    for role, names in map(_key_and_value, columns):
        listed = None if names in ("", "null") else names.split(",")
        given.setdefault("columns", {})[role] = (
            read_yaml(names) if names.startswith("{") else listed
        )
    entry = parse(FileDataset, {"kind": "file", "source": str(source), **given}, "")
    if entry.growing or entry.group or entry.env_files:
        raise UserError("growing, group and env_files belong on the dataset's line in params.yaml")
    import_named(entry.env or "")
    return entry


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
    sign = -1 if spec.objective == "cost" else 1
    states, returns = read_sim_states(path, np.arange(0)), sign * buffer.episode_returns()
    lines = {
        "rows": f"{summary['rows']:,}" + ", growing during training" * summary["growing"],
        "episodes": f"{summary['episodes']:,}: "
        + "{terminated:,} terminated, {truncated:,} truncated, {cut:,} cut short".format(
            **summary["endings"]
        ),
        f"episode {'cost' if sign < 0 else 'return'}": "unknown"
        if not len(returns)
        else f"mean {returns.mean():,.5g}, sd {returns.std():,.4g}, {value_range(returns)}",
        "environment": summary["env"] or "no simulator",
        "simulator state": "none" if states is None else f"{states.shape[1]} values a row",
        spec.objective or "reward": value_range(sign * buffer.reward) if spec.objective else "none",
        "spaces": str(spec),
    }
    for key, value in describe_provenance(summary["provenance"]):
        lines.setdefault(key, value)
    rows = [*lines.items(), *(("suspicious", warning) for warning in summary["warnings"])]
    print(tabulate(rows, tablefmt="plain", disable_numparse=True))
    for headers, table in (
        (["Feature", "Values", "Missing"], describe_features(buffer)),
        (["Action", "Occurs in" if spec.action.discrete else "Values"], describe_actions(buffer)),
    ):
        print(f"\n{tabulate(table, headers, disable_numparse=True)}")
