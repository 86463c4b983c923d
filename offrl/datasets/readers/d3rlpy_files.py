"""d3rlpy's three layouts, each read as that version of d3rlpy reads it."""

import h5py
import numpy as np

from offrl.datasets.log import Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers.arrays import arrays_in, join_episodes, log_of


def read_flat(file: h5py.File, options: ImportOptions) -> Log:
    """Before 2.0. Only `terminals` on an episode's last row counts; some files flag two rows."""
    log = log_of(
        "d3rlpy 1.1" if "version" in file else "d3rlpy before 1.1", arrays_in(file), options
    )
    log.continuous_actions = "discrete_action" in file and not file["discrete_action"][()]
    if "terminated" in log.roles and "done" in log.roles:
        failed = np.where(log.scalars("done") == 1, log.scalars("terminated"), 0)
        log.assign("terminated", failed, log.column_at("terminated"))
    if "version" not in file and "discrete_action" in file and "reward" in log.roles:
        # A row holds the reward of the action before it, and the last row only an observation.
        log.assign("reward", np.append(log.scalars("reward")[1:], [0]), log.column_at("reward"))
        ends = [log.scalars(role) == 1 for role in ("done", "terminated") if role in log.roles]
        log.final_rows = np.any(ends, axis=0)
    return log


def read_episodes(file: h5py.File, options: ImportOptions, need: Need) -> Log:
    """Since 2.0."""
    parts = [
        key.removeprefix("observations_0") for key in file if key.startswith("observations_0_")
    ]

    def episode(number: int) -> dict[str, np.ndarray]:
        rewards, failed = file[f"rewards_{number}"], bool(file[f"terminated_{number}"][()])
        last = np.arange(len(rewards)) == len(rewards) - 1
        return {
            **{
                f"observations{part}": file[f"observations_{number}{part}"]
                for part in parts or [""]
            },
            "actions": file[f"actions_{number}"],
            "rewards": rewards,
            "terminated": last & failed,
            "truncated": last & (not failed),
        }

    episodes = map(episode, range(int(file["num_episodes"][()])))
    return log_of("d3rlpy 2", join_episodes(episodes, need), options)
