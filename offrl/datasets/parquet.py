"""The buffer format: one Parquet file with a row for each transition. See docs/datasets.md."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError
from offrl.core.memory import require_memory

FORMAT = 2
METADATA_KEY = b"offrl"
ROW_GROUP = 65_536
_READ_ROWS = 8192  # few enough to stay in the cache


def write_buffer(target: Path | BinaryIO, header: Header, parts: Iterable[Buffer]) -> None:
    """Equal rows give equal bytes, provided that they come in equal parts."""
    metadata = {METADATA_KEY: json.dumps({"format": FORMAT, **header.model_dump(mode="json")})}
    episodes = step = 0
    with contextlib.ExitStack() as stack:
        writer = None
        for part in parts:
            ends, index = part.ends, np.arange(len(part))
            starts = np.maximum.accumulate(np.append(-step, np.where(ends, index + 1, -step)))
            columns = {"episode": episodes + np.cumsum(ends) - ends, "step": index - starts[:-1]}
            episodes, step = episodes + int(ends.sum()), len(part) - int(starts[-1])
            arrays = {name: _arrow(column) for name, column in (columns | part.columns).items()}
            table = pa.table(arrays, metadata=metadata)
            # Dictionaries only slow down columns of floats.
            writer = writer or stack.enter_context(
                pq.ParquetWriter(target, table.schema, use_dictionary=["episode", "step"])
            )
            writer.write_table(table, row_group_size=ROW_GROUP)


def _arrow(column: Array) -> pa.Array:
    # From raw memory, because `pa.array` imports pandas.
    flat = np.ascontiguousarray(column).ravel()
    kind = pa.uint8() if flat.dtype == bool else pa.from_numpy_dtype(flat.dtype)
    values = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(flat)])
    values = values.cast(pa.bool_()) if flat.dtype == bool else values
    return (
        values if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, column.shape[1])
    )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is missing, damaged or cut off: {error}") from error


def is_buffer(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() != ".parquet":
        return False
    with _opened(path) as file:
        return METADATA_KEY in (file.schema_arrow.metadata or {})


def read_header(path: Path) -> tuple[Header, int]:
    """The header, and the number of rows."""
    with _opened(path) as file:
        metadata = (file.schema_arrow.metadata or {}).get(METADATA_KEY)
        if metadata is None:
            raise UserError(f"{path} is not an offrl buffer; convert it with `offrl import`")
        fields = json.loads(metadata)
        if (version := fields.pop("format")) > FORMAT:
            raise UserError(f"{path} has buffer format {version}; upgrade offrl to read it")
        return Header(**fields), file.metadata.num_rows


def read_buffer(path: Path, *, sim_state: bool = False) -> Buffer:
    """Fills the arrays a little at a time, so that loading needs little more than they do."""
    header, rows = read_header(path)
    with _opened(path) as file:
        schema = file.schema_arrow
        width = schema.field("sim_state").type.list_size if sim_state and _has_states(file) else 0
        require_memory(rows * (header.spec.row_bytes + 8 * width), str(path))
        buffer, start = Buffer.allocate(header, rows, width, schema.names), 0
        for part in file.iter_batches(_READ_ROWS, columns=list(buffer.columns)):
            for name, column in buffer.columns.items():
                column[start : start + len(part)] = _numpy(part[name])
            start += len(part)
    return buffer


def read_sim_states(path: Path, rows: Array) -> Array | None:
    """The simulator states of just these rows, if the buffer has any."""
    with _opened(path) as file:
        if not _has_states(file):
            return None
        states = np.empty((len(rows), file.schema_arrow.field("sim_state").type.list_size))
        start = 0
        for group in range(file.num_row_groups):
            end = start + file.metadata.row_group(group).num_rows
            if (inside := (start <= rows) & (rows < end)).any():
                column = file.read_row_group(group, columns=["sim_state"])["sim_state"]
                states[inside] = _numpy(column.combine_chunks())[rows[inside] - start]
            start = end
    return states


def _has_states(file: pq.ParquetFile) -> bool:
    return "sim_state" in file.schema_arrow.names


def _numpy(values: pa.Array) -> Array:
    # Through DLPack, because `to_numpy` imports pandas.
    if pa.types.is_fixed_size_list(values.type):
        return np.from_dlpack(values.flatten()).reshape(len(values), -1)
    if pa.types.is_boolean(values.type):
        return np.from_dlpack(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def in_parts(buffer: Buffer) -> Iterator[Buffer]:
    return (buffer[start : start + ROW_GROUP] for start in range(0, len(buffer), ROW_GROUP))


def buffer_bytes(buffer: Buffer) -> bytes:
    sink = pa.BufferOutputStream()
    write_buffer(sink, buffer.header, in_parts(buffer))
    return sink.getvalue().to_pybytes()
