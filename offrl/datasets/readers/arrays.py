"""Files of named arrays: D4RL's and d3rlpy's HDF5, .npz, and the BCQ authors' .npy sets."""

import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.roles import require_roles

_BCQ_ARRAYS = ("next_state", "state", "action", "reward", "not_done")


def read_hdf5(path: Path, options: ImportOptions) -> Log:
    file = h5py.File(path, "r", locking=False)  # open for as long as its arrays are in use
    if "num_episodes" in file and "columns" in file:
        return _read_d3rlpy_2(file)
    if "episode_0" in file:
        raise UserError("this is part of a Minari dataset; give the folder that holds `data`")
    arrays: dict[str, Any] = {}
    file.visititems(
        lambda name, item: arrays.update({name: item} if getattr(item, "shape", ()) else {})
    )
    log = Log("HDF5", arrays, require_roles(arrays, options.columns))
    if "episode_terminals" in arrays and "terminals" in arrays:
        _mend_d3rlpy_1(log, file)
    return log


def _mend_d3rlpy_1(log: Log, file: h5py.File) -> None:
    require_memory(sum(array.nbytes for array in log.arrays.values()), "it")
    log.format = "d3rlpy 1"
    log.continuous_actions = "discrete_action" in file and not file["discrete_action"][()]
    # Some files flag the failing step, and then once more a row with only its outcome.
    failed, last = log.scalars("terminated") == 1, log.scalars("done") == 1
    if len(failed) == len(last):
        log.final_rows = last & failed & np.append(False, (failed & ~last)[:-1])


def _read_d3rlpy_2(file: h5py.File) -> Log:
    episodes = range(int(file["num_episodes"][()]))
    parts = [f"_{key.rpartition('_')[2]}" for key in file if key.startswith("observations_0_")] or [
        ""
    ]
    keys = {f"observations{part}": f"observations_{{}}{part}" for part in parts}
    keys |= {"actions": "actions_{}", "rewards": "rewards_{}"}
    stored = {name: [file[key.format(i)] for i in episodes] for name, key in keys.items()}
    require_memory(sum(array.nbytes for arrays in stored.values() for array in arrays), "it")
    arrays = {name: join_episodes(name, pieces) for name, pieces in stored.items()}
    lengths = [len(rewards) for rewards in stored["rewards"]]
    failed = np.array([file[f"terminated_{i}"][()] for i in episodes], bool)
    for name, flags in (("terminated", failed), ("truncated", ~failed)):
        arrays[name] = np.zeros(sum(lengths), bool)
        arrays[name][np.cumsum(lengths) - 1] = flags
    return Log("d3rlpy 2", arrays, require_roles(arrays, {}))


def join_episodes(name: str, pieces: list[Any]) -> Array:
    for number, piece in enumerate(pieces):
        if piece.shape[1:] != pieces[0].shape[1:]:
            shapes = f"{piece.shape[1:]} where earlier ones are {pieces[0].shape[1:]}"
            raise UserError(f"column '{name}', episode {number}: rows are shaped {shapes}")
    return np.concatenate([piece[()] for piece in pieces])


def read_npz(path: Path, options: ImportOptions) -> Log:
    with zipfile.ZipFile(path) as archive:
        sizes = {item.filename.removesuffix(".npy"): item.file_size for item in archive.infolist()}
    roles = require_roles(sizes, options.columns)
    used = [name for parts in roles.values() for name, _ in parts]
    require_memory(sum(sizes[name] for name in used), "it")
    with np.load(path, allow_pickle=False) as file:
        return Log("npz", {name: _load(name, partial(file.get, name)) for name in used}, roles)


def read_mapping(given: Mapping[str, Any], options: ImportOptions) -> Log:
    roles = require_roles(given, options.columns)
    used = [name for parts in roles.values() for name, _ in parts]
    return Log(
        "arrays", {name: _load(name, partial(np.asarray, given[name])) for name in used}, roles
    )


def read_npy_set(path: Path, options: ImportOptions) -> Log:
    prefixes = [
        file.name.removesuffix("_not_done.npy") for file in sorted(path.glob("*_not_done.npy"))
    ]
    if len(prefixes) != 1:
        found = f"several buffers ({', '.join(prefixes)})" if prefixes else "neither"
        raise UserError(
            "a folder must be a Minari dataset, or hold one set of NAME_state.npy … "
            f"NAME_not_done.npy files; this one holds {found}"
        )
    files = {name: path / f"{prefixes[0]}_{name}.npy" for name in _BCQ_ARRAYS}
    arrays = {name: _load(name, partial(np.load, file, "r")) for name, file in files.items()}
    return Log("BCQ npy", arrays, require_roles(arrays, options.columns))


def _load(name: str, load: Callable[[], Array]) -> Array:
    try:
        array = load()
    except ValueError as error:
        pickled = "pickle" in str(error).lower() or "Python objects" in str(error)
        problem = "holds pickled or ragged objects, which are never loaded; save it as numbers"
        raise UserError(
            f"column '{name}' {problem if pickled else f'is cut off: {error}'}"
        ) from None
    if not array.ndim or not math.prod(array.shape):
        raise UserError(f"column '{name}' has no rows")
    return array
