"""A file's columns as it stores them, before any meaning is given to them."""

import io
import math
import tempfile
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, NoReturn, SupportsInt

import numpy as np

from offrl.core.buffer import Array, Header
from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec, Space

WINDOW = 65_536
Part = tuple[str, str]  # a column's name, and its key inside a Dict observation ("" for none)


class Need(NamedTuple):
    """How much of a source is wanted."""

    head: int | None = None  # its first rows are enough
    is_part: bool = False  # only some rows will be kept, so all of them need not fit in memory


@dataclass
class Log:
    format: str
    arrays: dict[str, Any]  # in memory, or sliced from a file as needed
    roles: dict[str, list[Part]]
    names: list[str] = field(default_factory=list)  # of all its columns, unused ones too
    # What the file says about itself.
    env: EnvSpec | None = None
    observation: Space | None = None
    action: Space | None = None
    header: Header | None = None  # of an offrl buffer, whose rows were checked when it was made
    continuous_actions: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)
    order: Array | None = None  # the rows that hold data, oldest first
    final_rows: Array | None = None  # those that hold only an episode's last observation
    time_limit: int | None = None
    repeated_flags: str | None = None  # which of a run of end flags ends its episode
    # Of a table. A text column's array holds positions in its labels, and NaN for an empty cell.
    is_table: bool = False
    labels: dict[str, list[str]] = field(default_factory=dict)
    booleans: set[str] = field(default_factory=set)
    has_dates: bool = False  # its time is in seconds
    lines: Array | None = None  # each row's line in a text file
    head: int | None = None

    @property
    def stored_rows(self) -> int:
        return len(self.arrays[self.roles["action"][0][0]])

    def __len__(self) -> int:
        return min(self.stored_rows, self.head or self.stored_rows)

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})"

    def fault(self, column: str, row: SupportsInt, problem: str) -> str:
        return f"column '{column}', {self.place(int(row))}: {problem}"

    def refuse(self, column: str, row: SupportsInt, problem: str) -> NoReturn:
        raise UserError(self.fault(column, row, problem))

    def assign(self, role: str, values: Array, name: str | None = None) -> None:
        """Gives a role the values that a layout's convention implies."""
        name = name or f"({role})"
        self.arrays[name], self.roles[role] = values, [(name, "")]

    def width(self, role: str) -> int:
        return sum(math.prod(self.arrays[name].shape[1:]) for name, _ in self.roles[role])

    def column_at(self, role: str, position: int = 0) -> str:
        """The name of the column that holds this dimension of the role."""
        for name, _ in self.roles[role]:
            width = math.prod(self.arrays[name].shape[1:])
            if position < width:
                return name if width == 1 else f"{name}[{position}]"
            position -= width
        raise IndexError(position)

    def column(self, name: str, rows: Array, dtype: Any = np.float64) -> Array:
        """[rows, width]"""
        with np.errstate(over="ignore"):
            values = _take(self.arrays[name], rows).astype(dtype, copy=False)
        return values.reshape(len(rows), math.prod(values.shape[1:]))

    def read(self, role: str, rows: Array, dtype: Any = np.float64) -> Array:
        """[rows, width]"""
        parts = [self.column(name, rows, dtype) for name, _ in self.roles[role]]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def scalars(self, role: str) -> Array:
        """A whole column with one value for each row."""
        return np.asarray(self.arrays[self.roles[role][0][0]][: len(self)]).reshape(-1)

    def rewards(self, rows: Array) -> Array:
        if "cost" in self.roles:
            return 0 - self.read("cost", rows, np.float32)[:, 0]
        if "reward" in self.roles:
            return self.read("reward", rows, np.float32)[:, 0]
        return np.zeros(len(rows), np.float32)


def windows(rows: Array) -> list[Array]:
    return np.split(rows, range(WINDOW, len(rows), WINDOW))


def _take(array: Any, rows: Array) -> Array:
    if isinstance(array, np.ndarray):
        return np.asarray(array.take(rows, axis=0) if array.flags.c_contiguous else array[rows])
    # HDF5 is quick only at slices.
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    numbers = rows // WINDOW
    for window in np.unique(numbers):
        inside = numbers == window
        first, last = rows[inside].min(), rows[inside].max()
        taken[inside] = array[first : last + 1][rows[inside] - first]
    return taken


class GrowingArray:
    """Pieces joined without a second copy: in memory or, for a source that may not fit, on disk."""

    def __init__(self, on_disk: bool = False) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile() if on_disk else io.BytesIO()  # noqa: SIM115
        self.rows, self.empty = 0, np.zeros(0, np.float32)

    def append(self, piece: Array) -> None:
        if not self.rows:
            self.empty = piece[:0].copy()
        elif piece.shape[1:] != self.empty.shape[1:]:
            shapes = f"{piece.shape[1:]} where earlier ones are {self.empty.shape[1:]}"
            raise UserError(f"from row {self.rows} on, its values are shaped {shapes}")
        self.file.write(np.ascontiguousarray(piece, self.empty.dtype).data)
        self.rows += len(piece)

    def finish(self) -> Array:
        shape, dtype = (self.rows, *self.empty.shape[1:]), self.empty.dtype
        if isinstance(self.file, io.BytesIO):
            return np.frombuffer(self.file.getbuffer(), dtype).reshape(shape)
        with self.file:
            self.file.flush()
            return np.memmap(self.file, dtype, "r+", shape=shape) if self.rows else self.empty
