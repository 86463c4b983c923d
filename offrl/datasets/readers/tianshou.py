"""Tianshou's `save_hdf5`: a ring of fixed capacity, or one ring for each environment."""

import h5py
import numpy as np

from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers.arrays import arrays_in, log_of


def read_tianshou(file: h5py.File, options: ImportOptions) -> Log:
    arrays = {
        k: v for k, v in arrays_in(file["_meta"]).items() if not k.startswith(("info/", "policy/"))
    }
    log = log_of("Tianshou", arrays, options)
    if "_offset" in file:
        starts, sizes = file["_offset"][()], file["_lengths"][()]
    else:
        starts, sizes = [0], [file.attrs["_size"] if "_size" in file.attrs else file["_size"][()]]
    rings = [
        start + np.roll(np.arange(size), start - newest - 1)
        for start, size, newest in zip(starts, sizes, file["last_index"][()], strict=True)
    ]
    log.order = np.concatenate(rings)
    log.assign("stream", np.searchsorted(starts, np.arange(len(log)), side="right"))
    return log
