"""Parquet files, DataFrames, and folders of a table's parts."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from offrl.core.errors import UserError, error_context
from offrl.datasets.features import as_arrow
from offrl.datasets.log import WINDOW
from offrl.datasets.readers.table import LINE, Table, flat


def open_parquet(path: Path) -> Table:
    schema, metadata = pq.read_schema(path), pq.read_metadata(path)

    def batches(used: list[str]) -> Iterator[pa.Table]:
        fields = [f for f in schema.names if any(n == f or n.startswith(f"{f}.") for n in used)]
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            yield from (
                flat(pa.table(batch)) for batch in file.iter_batches(WINDOW, columns=fields)
            )

    def size(used: list[str]) -> int:
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (group.column(c) for group in groups for c in range(group.num_columns))
        return sum(c.num_values for c in chunks if c.path_in_schema.startswith(tuple(used)))

    return Table("Parquet", flat(schema.empty_table()).column_names, batches, size)


def open_frame(frame: Any) -> Table:
    if any(name and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    elif frame.index.dtype.kind == "M" and "timestamp" not in frame:
        frame = frame.reset_index(names="timestamp")
    if (frame := frame.rename(columns=str)).columns.has_duplicates:
        raise UserError(f"it has the column '{frame.columns[frame.columns.duplicated()][0]}' twice")

    def batches(used: list[str]) -> Iterator[pa.Table]:
        yield pa.table({name: as_arrow(frame[name]) for name in used})

    return Table("DataFrame", list(frame.columns), batches)


def open_parts(folder: Path, files: list[Path], open_file: Callable[[Path], Table]) -> Table:
    """As Spark and LeRobot write them. A folder named KEY=VALUE gives its files that column."""

    def partition(file: Path) -> dict[str, str]:
        folders = (name.partition("=") for name in file.relative_to(folder).parts[:-1])
        return {key: unquote(value) for key, equals, value in folders if equals}

    def batches(used: list[str]) -> Iterator[pa.Table]:
        for file in files:
            with error_context(str(file.relative_to(folder))):
                part, constants = open_file(file), partition(file)
                if missing := set(used) - {*part.names, *constants}:
                    raise UserError(
                        f"it lacks the column '{min(missing)}', which {files[0].name} has"
                    )
                for batch in part.batches([name for name in used if name in part.names]):
                    for key in constants.keys() - set(part.names):
                        batch = batch.append_column(key, pa.repeat(constants[key], len(batch)))
                    yield batch.select([name for name in batch.column_names if name != LINE])

    first = open_file(files[0])
    return Table(
        f"{len(files)} {first.format} file{'s' * (len(files) > 1)}",
        list(dict.fromkeys([*first.names, *partition(files[0])])),
        batches,
        lambda used: len(files) * first.size([name for name in used if name in first.names]),
        lambda used: first.decimal([name for name in used if name in first.names]),
    )
