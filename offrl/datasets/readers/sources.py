"""Picks the reader for a source."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py

from offrl.core.errors import UserError
from offrl.datasets.log import Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.parquet import is_buffer, read_header
from offrl.datasets.readers import arrays, d3rlpy_files
from offrl.datasets.readers.conventions import apply_conventions
from offrl.datasets.readers.csv_files import open_csv
from offrl.datasets.readers.json_lines import open_json
from offrl.datasets.readers.parquet_files import open_frame, open_parquet, open_parts
from offrl.datasets.readers.robomimic import read_robomimic
from offrl.datasets.readers.table import Table, read_table
from offrl.datasets.readers.tianshou import read_tianshou
from offrl.datasets.roles import Overrides, natural_order

_TABLES: dict[str, Callable[[Path, Overrides], Table]] = {
    **dict.fromkeys((".parquet", ".pq"), lambda path, columns: open_parquet(path)),
    **dict.fromkeys((".csv", ".tsv", ".txt"), open_csv),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), lambda path, columns: open_json(path)),
}
_HDF5 = (".hdf5", ".h5", ".hdf")


def read_log(source: Any, options: ImportOptions, need: Need) -> Log:
    """`source` is a path, a DataFrame or a dict of arrays."""
    if isinstance(source, Mapping):
        log = arrays.read_mapping(source, options)
    elif isinstance(source, Path):
        log = _read_path(source, options, need)
    else:
        log = read_table(open_frame(source), options, need)
    apply_conventions(log, options)
    log.head = need.head if log.order is None and "stream" not in log.roles else None
    return log


def open_table(path: Path, columns: Overrides) -> Table | None:
    if not path.exists():
        raise UserError("no such file or folder")
    if path.is_file():
        open_file = _TABLES.get(path.suffix.lower())
        return open_file(path, columns) if open_file else None
    files = [
        file
        for file in sorted(path.rglob("*"), key=lambda file: natural_order(str(file)))
        if not any(p.startswith(("_", ".")) or p == "meta" for p in file.relative_to(path).parts)
    ]
    for suffix, open_file in _TABLES.items():
        if parts := [f for f in files if f.suffix.lower() == suffix != ".txt" and f.is_file()]:
            return open_parts(path, parts, lambda part: open_file(part, columns))  # noqa: B023
    return None


def _read_path(path: Path, options: ImportOptions, need: Need) -> Log:
    for folder in (path, path / "data"):
        if (folder / "metadata.json").is_file():
            from offrl.datasets.readers.minari_data import read_minari

            return read_minari(folder, options, need)
    if path.is_dir() and (
        any(path.glob("*_not_done.npy")) or not open_table(path, options.columns)
    ):
        return arrays.read_npy_set(path, options)
    if table := open_table(path, options.columns):
        log = read_table(table, options, need)
        if is_buffer(path):
            log.header = header = read_header(path)[0]
            log.env, log.observation, log.action = (
                header.spec.env,
                header.spec.observation,
                header.spec.action,
            )
            log.provenance = {"origin": header.provenance}
        return log
    if path.suffix.lower() in _HDF5:
        return _read_hdf5(h5py.File(path, "r", locking=False), options, need)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path, options, need)
    kinds = ", ".join([*_TABLES, *_HDF5, ".npz"])
    raise UserError(f"unknown kind of file; use a folder, or one of {kinds}")


def _read_hdf5(file: h5py.File, options: ImportOptions, need: Need) -> Log:
    """The file stays open for as long as its arrays are in use."""
    if "num_episodes" in file and "columns" in file:
        return d3rlpy_files.read_episodes(file, options, need)
    if "discrete_action" in file or "episode_terminals" in file:
        return d3rlpy_files.read_flat(file, options)
    if "_meta" in file and "last_index" in file:
        return read_tianshou(file, options)
    if isinstance(file.get("data"), h5py.Group) and any(
        k.startswith("demo_") for k in file["data"]
    ):
        return read_robomimic(file, options, need)
    if "episode_0" in file:
        raise UserError("this is part of a Minari dataset; give the folder that holds `data`")
    return arrays.log_of("HDF5", arrays.arrays_in(file), options)
