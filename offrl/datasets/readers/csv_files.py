"""CSV as people save it."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offrl.core.errors import UserError
from offrl.datasets.cells import decimal_mark, share_of_numbers
from offrl.datasets.readers.table import LINE, Table
from offrl.datasets.roles import Overrides, find_roles

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 2000
_TITLE_LINES = 30


def open_csv(path: Path, columns: Overrides) -> Table:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for _, line in zip(range(_SAMPLE_LINES), file, strict=False)]
    if lines and "\0" in lines[0]:
        raise UserError("it is not UTF-8 text; save it as CSV in UTF-8")
    start, separator, names = _find_header(lines, columns)
    if share_of_numbers(pa.array(names)) == 1 and not all(map(str.isdigit, names)):
        raise UserError(
            f"its header is missing: line {start + 1} holds numbers; add a line of column names "
            "above it"
        )
    rows = csv.reader(io.StringIO("".join(lines[start + 1 :])), delimiter=separator)
    sample = [row for row in rows if len(row) == len(names)]

    def cells(used: list[str]) -> list[str]:
        return [row[i].strip() for i in map(names.index, used) for row in sample]

    def size(used: list[str]) -> int:
        numbers = sum(len(cell.split()) for cell in cells(used))
        return numbers * path.stat().st_size // len("".join(lines))

    return Table(
        "CSV",
        names,
        lambda used: _batches(path, start, separator, names, used),
        size,
        lambda used: decimal_mark(cells(used)),
        separator,
    )


def _find_header(lines: list[str], columns: Overrides) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most known column names."""

    def score(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        try:
            return len(find_roles(candidate[2], columns)), len(candidate[2])
        except UserError:
            return len(candidate[2]), 0  # known names that clash: `require_roles` will say so

    candidates = [
        (number, separator, [name.strip() for name in names])
        for number, line in enumerate(lines[:_TITLE_LINES])
        for separator in _SEPARATORS
        # NumPy writes a header behind a comment sign.
        for names in csv.reader(
            [line.removeprefix("# ")], delimiter=separator, skipinitialspace=True
        )
    ]
    if not candidates:
        raise UserError("it is empty")
    return max(candidates, key=score)


def _batches(
    path: Path, header: int, separator: str, names: list[str], used: list[str]
) -> Iterator[pa.Table]:
    """Every cell as its text. Rows that are empty in all of these columns are left out."""
    if twice := [name for name in used if name and names.count(name) > 1]:
        raise UserError(f"the header has '{twice[0]}' twice; rename one")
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
                use_threads=False, block_size=1 << 22, skip_rows=header + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.string()), include_columns=used
            ),
        )
        line = header + 2
        for batch in map(pa.table, reader):
            filled = np.zeros(len(batch), bool)
            for column in batch.columns:
                if not filled.all():
                    filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
            batch = batch.append_column(LINE, [line + np.arange(len(batch))])
            line += len(batch)
            yield batch if filled.all() else batch.filter(filled)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UserError("it is not UTF-8 text; save it as CSV in UTF-8") from error
        if not ragged:
            raise
        row = ragged[0]
        raise UserError(
            f"line {row.number} has {row.actual_columns} cells where the header has "
            f"{row.expected_columns}, so the file is ragged or cut off: {row.text[:60]!r}"
        ) from error
