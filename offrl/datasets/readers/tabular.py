"""Flat tables: CSV as people save it, and Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.datasets.log import WINDOW, Log, Part
from offrl.datasets.options import ImportOptions
from offrl.datasets.parquet import is_buffer, read_header
from offrl.datasets.readers.cells import CellError, decimal_mark, to_numbers
from offrl.datasets.roles import find_roles, require_roles

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 2000
_TITLE_LINES = 30


def read_parquet(path: Path, options: ImportOptions) -> Log:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        names = _flat(file.schema_arrow.empty_table()).column_names
        roles = require_roles(names, options.columns)
        used = [name for parts in roles.values() for name, _ in parts]
        groups = [file.metadata.row_group(g) for g in range(file.num_row_groups)]
        chunks = [group.column(c) for group in groups for c in range(group.num_columns)]
        values = sum(c.num_values for c in chunks if c.path_in_schema.startswith(tuple(used)))
        require_memory(4 * values, "it")
        fields = [
            f for f in file.schema_arrow.names if any(n.split(".")[0] == f or n == f for n in used)
        ]
        batches = (_flat(pa.table(b)) for b in file.iter_batches(WINDOW, columns=fields))
        log = _gather("Parquet", batches, roles, options.decimal or ".", first_line=None)
    if is_buffer(path):
        header, _ = read_header(path)
        log.env, log.observation, log.action = (
            header.spec.env,
            header.spec.observation,
            header.spec.action,
        )
        log.provenance, log.cut_rows = {"origin": header.provenance}, header.cut_rows
    return log


def read_frame(frame: Any, options: ImportOptions) -> Log:
    frame = frame.reset_index() if any(frame.index.names) else frame
    frame = frame.rename(columns=str)
    roles = require_roles(frame.columns, options.columns)
    used = {name: frame[name] for parts in roles.values() for name, _ in parts}
    return _gather("DataFrame", [pa.table(used)], roles, options.decimal or ".", first_line=None)


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def read_csv(path: Path, options: ImportOptions) -> Log:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for _, line in zip(range(_SAMPLE_LINES), file, strict=False)]
    if lines and "\0" in lines[0]:
        raise UserError("it is not UTF-8 text; save it as CSV in UTF-8")
    start, separator, names = _find_header(lines, options)
    roles = require_roles(names, options.columns)
    used = [name for parts in roles.values() for name, _ in parts]
    positions = [names.index(name) for name in used]
    sample = list(csv.reader(io.StringIO("".join(lines[start + 1 :])), delimiter=separator))
    cells = [row[i].strip() for row in sample if len(row) == len(names) for i in positions]
    numbers = sum(len(re.findall(r"[^\s\[\]]+", cell)) for cell in cells)
    require_memory(int(4 * numbers * path.stat().st_size / len("".join(lines))), "it")
    mark = options.decimal or decimal_mark(cells)
    return _gather("CSV", _csv_batches(path, start, separator, names, used), roles, mark, start + 2)


def _find_header(lines: list[str], options: ImportOptions) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most known column names."""

    def score(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        try:
            return len(find_roles(candidate[2], options.columns)), len(candidate[2])
        except UserError:
            return len(candidate[2]), 0  # known names that clash: `require_roles` will say so

    candidates = [
        (
            number,
            separator,
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
        )
        for number, line in enumerate(lines[:_TITLE_LINES])
        for separator in _SEPARATORS
    ]
    if not candidates:
        raise UserError("it is empty")
    return max(candidates, key=score)


def _csv_batches(
    path: Path, header: int, separator: str, names: list[str], used: list[str]
) -> Iterator[pa.Table]:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f' \t\r\n"\x1a{separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        reader = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 23, skip_rows=header + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.string()),
                include_columns=list(dict.fromkeys(used)),
            ),
        )
        yield from map(pa.table, reader)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise UserError(
            f"line {row.number} has {row.actual_columns} cells where the header has "
            f"{row.expected_columns}, so the file is ragged or cut off: {row.text[:60]!r}"
        ) from error


def _gather(
    kind: str,
    batches: Iterable[pa.Table],
    roles: dict[str, list[Part]],
    mark: str,
    first_line: int | None,
) -> Log:
    """Converts a batch at a time, so that memory holds numbers and never the whole text."""
    dtypes = {
        name: np.float64 if role in ("step", "sim_state") else np.float32
        for role, parts in roles.items()
        for name, _ in parts
    }
    labels = {name for name, _ in roles.get("episode", [])}
    pieces: dict[str, list[Any]] = {name: [] for name in dtypes}
    lines: list[Array] = []
    seen = rows = 0
    for batch in batches:
        if first_line is not None:
            batch = pa.table({name: pc.utf8_trim_whitespace(batch[name]) for name in dtypes})
            filled = np.any(
                [pc.binary_length(column).to_numpy() for column in batch.columns], axis=0
            )
            lines.append(first_line + seen + np.flatnonzero(filled))
            seen, batch = seen + len(batch), batch if filled.all() else batch.filter(filled)
        for name, dtype in dtypes.items() if len(batch) else ():
            column = batch[name].combine_chunks()
            shape = pieces[name][0].shape[1:] if pieces[name] and name not in labels else None
            try:
                pieces[name].append(
                    column if name in labels else to_numbers(column, dtype, mark, shape)
                )
            except CellError as error:
                line = f" (line {lines[-1][error.row]})" if lines else ""
                raise UserError(f"column '{name}', row {rows + error.row}{line}: {error}") from None
        rows += len(batch)
    if not rows:
        raise UserError("it has no rows")
    arrays = {
        name: (_episode_numbers if name in labels else np.concatenate)(pieces.pop(name))
        for name in dtypes
    }
    return Log(kind, arrays, roles, lines=np.concatenate(lines) if lines else None)


def _episode_numbers(pieces: list[pa.Array]) -> Array:
    """Numbers keep their order, and other labels that of their first rows. Empty is NaN."""
    encoded = pa.chunked_array(pieces).combine_chunks().dictionary_encode()
    labels = [str(label).strip().replace(",", ".") for label in encoded.dictionary.to_pylist()]
    if all(re.fullmatch(r"(-?\d+(\.0*)?)?", label) for label in labels):
        keys = [int(label.partition(".")[0] or 0) for label in labels]
        rank = {key: index for index, key in enumerate(sorted(set(keys)))}
        numbers = np.array([rank[key] for key in keys], np.float64)
    else:
        numbers = np.arange(len(labels), dtype=np.float64)
    numbers[[not label for label in labels]] = np.nan
    return np.append(numbers, np.nan)[encoded.indices.fill_null(-1).to_numpy()]
