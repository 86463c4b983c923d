"""robomimic's HDF5: a group for each demonstration."""

import h5py
import numpy as np

from offrl.datasets.log import Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers.arrays import arrays_in, join_episodes, log_of
from offrl.datasets.roles import natural_order
from offrl.simulators.simulator import is_image


def read_robomimic(file: h5py.File, options: ImportOptions, need: Need) -> Log:
    """`dones` is set on every step at which the task is solved, and the demonstration goes on."""
    names = sorted(file["data"], key=natural_order)

    def episode(name: str) -> dict[str, np.ndarray]:
        arrays = arrays_in(file["data"][name])
        arrays = {
            k: v for k, v in arrays.items() if k != "states" and not is_image(v.shape[1:], v.dtype)
        }
        last = np.arange(len(arrays["actions"])) == len(arrays["actions"]) - 1
        solved = last & (np.asarray(arrays.pop("dones", 0)) == 1)
        return arrays | {"terminated": solved, "truncated": last & ~solved}

    log = log_of("robomimic", join_episodes(map(episode, names), need), options)
    log.names = [name for name in arrays_in(file["data"][names[0]]) if name != "dones"]
    log.continuous_actions = True
    return log
