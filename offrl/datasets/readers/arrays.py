"""Named arrays: in HDF5 files, .npz files, the BCQ authors' .npy sets and dicts."""

import math
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError, error_context
from offrl.core.memory import require_memory
from offrl.datasets.log import GrowingArray, Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.roles import require_roles, used_names

_BCQ_ARRAYS = ("next_state", "state", "action", "reward", "not_done")
_OF_LAYOUTS = ("masks", "valids", "indices")  # these have no role, but say what the others mean


def log_of(format: str, arrays: Mapping[str, Any], options: ImportOptions) -> Log:
    return Log(format, dict(arrays), require_roles(arrays, options.columns), list(arrays))


def arrays_in(group: h5py.Group) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    group.visititems(
        lambda name, item: arrays.update({name: item} if getattr(item, "shape", ()) else {})
    )
    return arrays


def join_episodes(episodes: Iterable[Mapping[str, Any]], need: Need) -> dict[str, Array]:
    """Each episode's arrays end to end, with a column `episode`."""
    joined: dict[str, GrowingArray] = {}
    size = 0
    for number, episode in enumerate(episodes):
        rows = len(next(iter(episode.values())))
        size += 0 if need.is_part else sum(4 * math.prod(piece.shape) for piece in episode.values())
        if not number % 1000 or size > 1e9:
            require_memory(size, "it")
        for name, piece in {**episode, "episode": np.full(rows, number)}.items():
            if name not in joined:
                joined[name] = GrowingArray(need.is_part)
            with error_context(f"column '{name}', episode {number}"):
                values = np.asarray(piece)
                # One episode's whole numbers must not decide the type of another's fractions.
                is_plain = values.dtype.kind in "if" and name != "episode"
                joined[name].append(values.astype(np.float32) if is_plain else values)
        if need.head and joined["episode"].rows > need.head:
            break
    if not joined:
        raise UserError("it has no episodes")
    return {name: array.finish() for name, array in joined.items()}


def read_npz(path: Path, options: ImportOptions, need: Need) -> Log:
    with zipfile.ZipFile(path) as archive:
        items = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        log = log_of("npz", dict.fromkeys(items), options)
        wanted = [name for name in items if name in (*used_names(log.roles), *_OF_LAYOUTS)]
        if not need.is_part:
            require_memory(sum(items[name].file_size for name in wanted), "it")
        log.arrays = {
            name: _load(name, partial(_from_archive, archive, items[name], need)) for name in wanted
        }
    return log


def _from_archive(archive: zipfile.ZipFile, item: zipfile.ZipInfo, need: Need) -> Array:
    with archive.open(item) as file:
        if not need.is_part:
            return np.lib.format.read_array(file, allow_pickle=False)
        # NumPy cannot map an array inside an archive, so it is unpacked to a file first.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return np.load(archive.extract(item, folder), "r")


def read_mapping(given: Mapping[str, Any], options: ImportOptions) -> Log:
    log = log_of("arrays", given, options)
    wanted = [name for name in given if name in (*used_names(log.roles), *_OF_LAYOUTS)]
    log.arrays = {name: _load(name, partial(np.asarray, given[name])) for name in wanted}
    return log


def read_npy_set(path: Path, options: ImportOptions) -> Log:
    prefixes = [
        file.name.removesuffix("_not_done.npy") for file in sorted(path.glob("*_not_done.npy"))
    ]
    if len(prefixes) != 1:
        found = f"several buffers ({', '.join(prefixes)})" if prefixes else "none of these"
        raise UserError(
            "a folder must be a Minari dataset, or hold a table's parts, or one set of "
            f"NAME_state.npy … NAME_not_done.npy files; this one holds {found}"
        )
    files = {name: path / f"{prefixes[0]}_{name}.npy" for name in _BCQ_ARRAYS}
    arrays = {name: _load(name, partial(np.load, file, "r")) for name, file in files.items()}
    return log_of("BCQ npy", arrays, options)


def _load(name: str, load: Callable[[], Array]) -> Array:
    try:
        array = load()
    except ValueError as error:
        pickled = any(word in str(error) for word in ("pickle", "Python objects", "inhomogeneous"))
        problem = "holds pickled or ragged objects, which are never loaded; save it as numbers"
        raise UserError(
            f"column '{name}' {problem if pickled else f'is cut off: {error}'}"
        ) from None
    if not array.ndim or not (math.prod(array.shape) or name in _OF_LAYOUTS):
        raise UserError(f"column '{name}' has no rows")
    return array
