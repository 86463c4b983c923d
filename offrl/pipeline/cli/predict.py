"""`offrl predict`: a table's rows, each with a policy's action."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offrl.api.policies import load_policy
from offrl.core.errors import UserError
from offrl.core.files import atomic
from offrl.core.spaces import Feature, Spec
from offrl.datasets.cells import label_key
from offrl.datasets.features import as_arrow, encode_table, labelled
from offrl.datasets.importing import naming_faults
from offrl.datasets.readers.sources import open_table
from offrl.datasets.readers.table import LINE, Table
from offrl.datasets.roles import find_roles
from offrl.policies.inputs import allowed_actions, checked_batch

# A spreadsheet runs a cell that starts with one of these, unless it is a plain number.
_FORMULA = r"^\s*[=@]|^[\t\r]|^\s*[-+]."
_NUMBER = r"^\s*[-+][\d.,' ]*([eE][-+]?\d+|inf|%)?$"


def predict(policy_path: Path, source: Path, out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise UserError(f"{out} should end in .csv, .tsv or .parquet")
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"writing {out} would change the source; choose another place")
    policy = load_policy(policy_path)
    if not (spec := policy.spec):
        raise UserError(
            f"{policy_path} does not describe its columns, as one from `offrl export` does"
        )
    act, rows = policy.acting_in(spec), 0
    with naming_faults(str(source)), atomic(out) as temporary:
        wanted = [feature.name for feature in spec.observation.features]
        if not (table := open_table(source, {f"feature {name}": name for name in wanted})):
            raise UserError("give a CSV, Parquet or JSON lines file, or a folder of them")
        names = [name for name in table.names if name or table.names.count(name) == 1]
        keys = set(map(label_key, wanted))
        mark = table.decimal([name for name in names if not keys or label_key(name) in keys])
        with _writing(temporary, out.suffix.lower(), table, mark) as write:
            for batch in table.batches(names):
                batch = batch.drop_columns([LINE] * (LINE in batch.column_names))
                seen = _observations(batch, spec, mark, rows)
                write(
                    _with_actions(
                        batch, labelled(allowed_actions(act, seen, spec), spec.action), spec
                    )
                )
                rows += len(batch)
        if not rows:
            raise UserError("it has no rows")
    print(f"{out}: {rows:,} rows, with the policy's action in {', '.join(_action_names(spec))}")


def _observations(batch: pa.Table, spec: Spec, mark: str, first_row: int) -> np.ndarray:
    space = spec.observation
    if not space.features:  # it learned from arrays, so the columns go by their usual names
        names = [name for name, _ in find_roles(batch.column_names, {}).get("observation", [])]
        size = 1 if space.discrete else space.size
        if len(names) not in (1, size):
            raise UserError(
                f"the policy needs the columns obs_0 to obs_{size - 1}, or one of lists"
            )
        features = tuple(Feature(name=name, width=size // len(names)) for name in names)
        space = space.model_copy(update={"features": features})
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    return checked_batch(encode_table(columns, space, mark, first_row), space, "observations")[0]


def _action_names(spec: Spec) -> list[str]:
    space = spec.action
    features = space.features or (
        Feature(
            name="action",
            width=len(space.labels[0]) if space.labels else 1 if space.discrete else space.size,
        ),
    )
    return [f.name if f.width == 1 else f"{f.name}_{i}" for f in features for i in range(f.width)]


def _with_actions(batch: pa.Table, actions: np.ndarray, spec: Spec) -> pa.Table:
    """What the log itself did stays, under another name."""
    names, columns = _action_names(spec), batch.column_names
    for name in names:
        for index in [
            i for i, column in enumerate(columns) if label_key(column) == label_key(name)
        ]:
            renamed = f"logged_{columns[index]}"
            while renamed in columns:
                renamed = f"logged_{renamed}"
            columns[index] = renamed
    added = map(as_arrow, actions.reshape(len(batch), len(names)).T)
    return pa.table([*batch.columns, *added], names=[*columns, *names])


@contextlib.contextmanager
def _writing(
    path: Path, suffix: str, source: Table, mark: str
) -> Iterator[Callable[[pa.Table], None]]:
    with contextlib.ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []
        file = stack.enter_context(path.open("wb"))
        separator = "\t" if suffix == ".tsv" else source.separator

        def write_parquet(batch: pa.Table) -> None:
            if not writers:
                writers.append(stack.enter_context(pq.ParquetWriter(file, batch.schema)))
            writers[0].write_table(batch.cast(writers[0].schema))

        def write_lines(columns: list[pa.Array]) -> None:
            cells = [_as_cells(column, separator, mark) for column in columns]
            lines = pc.binary_join_element_wise(*cells, separator)
            file.write("\n".join([*lines.to_pylist(), ""]).encode())

        def write_csv(batch: pa.Table) -> None:
            if not file.tell():
                write_lines([pa.array([name]) for name in batch.column_names])
            write_lines([column.combine_chunks() for column in batch.columns])

        yield write_parquet if suffix == ".parquet" else write_csv


def _as_cells(column: pa.Array, separator: str, mark: str) -> pa.Array:
    if pa.types.is_nested(column.type):
        column = pa.array([str(cell) for cell in column.to_pylist()], pa.string())
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_floating(column.type):
        text = text if mark == "." else pc.replace_substring(text, ".", mark)
    elif pc.any(risky := pc.match_substring_regex(text, _FORMULA)).as_py():
        risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    if pc.any(special := pc.match_substring_regex(text, f'["\r\n{separator}]')).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text
