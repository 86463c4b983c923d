"""A file's columns as it stores them, before any meaning is given to them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec, Space

WINDOW = 65_536
Part = tuple[str, str]  # a column's name, and its key inside a Dict observation ("" for none)


@dataclass
class Log:
    format: str
    arrays: Mapping[str, Any]  # in memory, or sliced from the file as needed
    roles: dict[str, list[Part]]
    # What the file says about itself.
    env: EnvSpec | None = None
    observation: Space | None = None
    action: Space | None = None
    continuous_actions: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)
    final_rows: Array | None = None  # rows that hold only an episode's last observation
    cut_rows: tuple[int, ...] = ()
    lines: Array | None = None  # each row's line in a text file

    def __len__(self) -> int:
        return len(self.arrays[self.roles["reward"][0][0]])

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})"

    def refuse(self, column: str, row: int, problem: str) -> NoReturn:
        raise UserError(f"column '{column}', {self.place(int(row))}: {problem}")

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

    def read(self, role: str, rows: Array, dtype: Any = np.float64) -> Array:
        """[rows, width]"""
        with np.errstate(over="ignore"):
            parts = [
                _take(self.arrays[name], rows).astype(dtype, copy=False)
                for name, _ in self.roles[role]
            ]
        parts = [part.reshape(len(rows), math.prod(part.shape[1:])) for part in parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def scalars(self, role: str) -> Array:
        """A whole column with one value for each row."""
        return np.asarray(self.arrays[self.roles[role][0][0]][:]).reshape(-1)


def _take(array: Any, rows: Array) -> Array:
    if isinstance(array, np.ndarray):
        return np.asarray(array[rows])
    # HDF5 is quick only at slices.
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    windows = rows // WINDOW
    for window in np.unique(windows):
        inside = windows == window
        first, last = rows[inside].min(), rows[inside].max()
        taken[inside] = array[first : last + 1][rows[inside] - first]
    return taken
