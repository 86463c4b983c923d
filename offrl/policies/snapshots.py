"""Snapshots and checkpoints, as safetensors with JSON metadata. Nothing is pickled."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from offrl.core.buffer import Array
from offrl.core.errors import UserError

FORMAT = 2


class State(NamedTuple):
    """What a snapshot or a checkpoint holds."""

    arrays: dict[str, Array]
    metadata: dict[str, Any]  # whatever JSON can carry


def encode(state: State) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in state.arrays.items()}
    return safetensors.numpy.save(
        arrays, {"offrl": json.dumps({"format": FORMAT, **state.metadata})}
    )


def decode(data: bytes) -> State:
    try:
        arrays = safetensors.numpy.load(data)
        # safetensors gives metadata only for a file on disk. Its header is JSON behind a length.
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = json.loads(header["__metadata__"]["offrl"])
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"not an offrl snapshot, or a damaged one: {error}") from error
    if (version := metadata.pop("format")) > FORMAT:
        raise UserError(f"this snapshot has format {version}; upgrade offrl to read it")
    return State(arrays, metadata)


def stored_array(snapshot: State, name: str) -> Array:
    """Format 1 has twin critics as two networks, `first` and `second`."""
    if name in snapshot.arrays:
        return snapshot.arrays[name]
    owner, *layer = name.rsplit(".", 3)
    return np.stack([snapshot.arrays[".".join([owner, n, *layer])] for n in ("first", "second")])


def snapshot_name(update: int) -> str:
    return f"snapshots/{update:010}.safetensors"


def snapshots_in(run: Path) -> dict[int, Path]:
    """A run's snapshots by update, in order."""
    return {int(path.stem): path for path in sorted(run.glob("snapshots/[0-9]*.safetensors"))}


def policy_file(path: Path) -> Path:
    """The file itself, or a run's last snapshot."""
    if path.is_dir() and (snapshots := snapshots_in(path)):
        return snapshots[max(snapshots)]
    if not path.is_file():
        raise UserError(f"no policy at {path}; give a file, or data/runs/DATASET/AGENT/seed-0")
    return path
