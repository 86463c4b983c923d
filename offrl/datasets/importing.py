"""Any supported file as a source of checked transitions."""

import contextlib
import csv
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError, error_context
from offrl.core.spaces import EnvSpec, Space
from offrl.datasets.episodes import find_transitions
from offrl.datasets.inference import check_shapes, infer_spec
from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers import arrays, tabular
from offrl.simulators.simulator import Simulator

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), tabular.read_csv),
    **dict.fromkeys((".parquet", ".pq"), tabular.read_parquet),
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), arrays.read_hdf5),
    ".npz": arrays.read_npz,
}
_DAMAGE = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)
_ROUNDING = 1e-5  # of the action range: an action this far outside is put on the bound


def _read(path: Any, options: ImportOptions) -> Log:
    if isinstance(path, Mapping):
        return arrays.read_mapping(path, options)
    if not isinstance(path, Path):
        return tabular.read_frame(path, options)
    if not path.exists():
        raise UserError("no such file or folder")
    for folder in (path, path / "data"):
        if (folder / "metadata.json").is_file():
            from offrl.datasets.readers.minari_data import read_minari

            return read_minari(folder)
    if path.is_dir():
        return arrays.read_npy_set(path, options)
    if path.suffix.lower() not in _READERS:
        raise UserError(f"unknown kind of file; use a folder, or one of {', '.join(_READERS)}")
    return _READERS[path.suffix.lower()](path, options)


def _environment(stated: EnvSpec | None, options: ImportOptions) -> EnvSpec | None:
    """The one that the settings name, or else the file's. The same id keeps the file's kwargs."""
    env = options.env_spec(stated.id if stated else None)
    if env is None and options.env_kwargs:
        raise UserError("env_kwargs is set, but there is no env; name one")
    if env and stated and env.id == stated.id:
        return EnvSpec(id=env.id, kwargs=stated.kwargs | env.kwargs)
    return env


class ImportedLog:
    """`source` is a file, a folder, a DataFrame, or a dict of arrays."""

    def __init__(self, source: Any, options: ImportOptions) -> None:
        self.label = str(source) if isinstance(source, Path) else "data"
        with self._naming_faults():
            self.log = log = _read(source, options)
            check_shapes(log)
            env = _environment(log.env, options)
            simulator = Simulator(env) if env else None
            time_limit = options.time_limit or (simulator.time_limit if simulator else None)
            self.transitions = found = find_transitions(log, time_limit, options.done_means)
            spec = simulator.spec if simulator else infer_spec(log, found.rows, options)
        self.ends = found.terminated | found.truncated
        self.header = Header(
            spec=spec,
            provenance={
                "source": Path(self.label).name,
                "format": log.format,
                **log.provenance,
                **found.notes,
            },
            cut_rows=tuple(np.flatnonzero(found.cut).tolist()),
        )

    def __getitem__(self, index: Array) -> Buffer:
        found, spec, roles = self.transitions, self.header.spec, self.log.roles
        rows = found.rows[index]
        following = (
            ("next_observation", rows)
            if "next_observation" in roles
            else ("observation", found.next_rows[index])
        )
        with self._naming_faults():
            return Buffer(
                self.header,
                observation=self._in_space("observation", rows, spec.observation),
                action=self._in_space("action", rows, spec.action),
                reward=self._finite("reward", rows, np.float32)[:, 0],
                next_observation=self._in_space(*following, spec.observation),
                terminated=found.terminated[index],
                truncated=found.truncated[index],
                sim_state=self._finite("sim_state", rows, np.float64)
                if "sim_state" in roles
                else None,
            )

    def _finite(self, role: str, rows: Array, dtype: Any) -> Array:
        values = self.log.read(role, rows, dtype)
        problem = "is empty, not a number, infinite or too large for float32"
        self._refuse(role, rows, values, ~np.isfinite(values), problem)
        return values

    def _in_space(self, role: str, rows: Array, space: Space) -> Array:
        values = self._finite(role, rows, np.float32)
        if space.parts and all(key for _, key in self.log.roles[role]):
            values = self._in_key_order(role, rows, values, space)
        if values.shape[1] != (1 if space.discrete else space.size):
            raise UserError(
                f"column '{self.log.column_at(role)}': each {role} has {values.shape[1]} values, "
                f"which does not fit {space}; check the env and the columns"
            )
        if space.discrete:
            known = np.isin(values, np.arange(space.size) + space.start)
            self._refuse(role, rows, values, ~known, f"is not in {space}")
            return values[:, 0].astype(np.int64)
        if space.low is None or space.high is None:
            return values
        low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
        inside = values.clip(low, high)
        outside = np.abs(values - inside) > _ROUNDING * (high - low)
        self._refuse(role, rows, values, outside, f"is outside the action bounds {low} to {high}")
        return inside

    def _in_key_order(self, role: str, rows: Array, values: Array, space: Space) -> Array:
        """Flattens a Dict observation as Gymnasium does: in its keys' order, a Discrete one-hot."""
        parts = self.log.roles[role]
        edges = np.cumsum([math.prod(self.log.arrays[name].shape[1:]) for name, _ in parts])
        found = {
            key: (name, part)
            for (name, key), part in zip(parts, np.split(values, edges[:-1], axis=1), strict=True)
        }
        if found.keys() != {key for key, _ in space.parts}:
            wanted = ", ".join(key for key, _ in space.parts)
            raise UserError(f"its {role} has the keys {', '.join(found)}, and should have {wanted}")
        ordered = []
        for key, width in space.parts:
            name, part = found[key]
            if part.shape[1] == 1 < width:
                part = (part == np.arange(width)).astype(np.float32)
                if not part.any(1).all():
                    self.log.refuse(
                        name, rows[part.any(1).argmin()], f"is not in Discrete({width})"
                    )
            ordered.append(part)
        return np.concatenate(ordered, axis=1)

    def _refuse(self, role: str, rows: Array, values: Array, wrong: Array, problem: str) -> None:
        if wrong.any():
            row, position = np.argwhere(wrong)[0]
            column = self.log.column_at(role, position)
            self.log.refuse(column, rows[row], f"{values[row, position]:g} {problem}")

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        with error_context(self.label):
            try:
                yield
            except UserError:
                raise
            except _DAMAGE as error:
                raise UserError(f"it is damaged, cut off or of another format: {error}") from error
