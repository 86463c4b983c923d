"""Layouts that show in the columns' names and shapes, whatever kind of file holds them."""

import numpy as np

from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.roles import plain, used_names


def apply_conventions(log: Log, options: ImportOptions) -> None:
    for convention in (_imitation, _environment_axis, _ogbench, _rlds):
        convention(log, options)


def _imitation(log: Log, options: ImportOptions) -> None:
    """The `imitation` library: T + 1 observations an episode, and one end flag for each episode.

    It sets that flag at a time limit too, so the flag is only a `done`.
    """
    if not {"indices", "terminal", "acts"} <= log.arrays.keys():
        return
    ends = np.append(log.arrays["indices"], log.stored_rows).astype(int)
    for role, parts in log.roles.items():
        for name, _ in parts if role not in ("observation", "terminated") else ():
            log.arrays[name] = np.insert(log.arrays[name], ends, 0, axis=0)
    final_rows = ends + np.arange(len(ends))
    log.format, log.final_rows = "imitation", np.isin(np.arange(log.stored_rows), final_rows)
    done = np.zeros(log.stored_rows)
    done[final_rows] = log.arrays["terminal"]
    log.roles.pop("terminated", None)
    log.assign("done", done, "terminal")
    log.assign("episode", np.cumsum(log.final_rows) - log.final_rows, "indices")
    if not (options.env or options.time_limit or options.done_means) and len(ends) > 1:
        lengths = np.diff(ends, prepend=0)
        # The library insists on episodes of one length, unless it is told otherwise.
        log.time_limit = int(lengths[0]) if (lengths == lengths[0]).all() else None


def _environment_axis(log: Log, options: ImportOptions) -> None:
    """Arrays shaped [steps, environments, …], or the other way round."""
    names = used_names(log.roles)
    scalar = next((r for r in ("reward", "cost", "done", "terminated") if r in log.roles), None)
    if scalar is None or log.is_table:
        return
    shape = log.arrays[log.roles[scalar][0][0]].shape[:2]
    if len(shape) < 2 or shape[1] == 1 or any(log.arrays[n].shape[:2] != shape for n in names):
        return
    require_memory(sum(log.arrays[name].nbytes for name in names), "it")
    seen = np.asarray(log.arrays[log.roles["observation"][0][0]][:1000, :1000], np.float64)
    steps = [
        np.nanmean(np.abs(np.diff(seen, axis=axis))) if shape[axis] > 1 else np.inf
        for axis in (0, 1)
    ]
    # Observations change less from step to step than from one environment to another.
    is_clear = min(steps) < 0.8 * max(steps)
    time_first = steps[0] < steps[1] if is_clear else shape[0] >= shape[1]
    for name in names:
        array = np.asarray(log.arrays[name][()])
        log.arrays[name] = (array.swapaxes(0, 1) if time_first else array).reshape(
            -1, *array.shape[2:]
        )
    length, count = shape if time_first else shape[::-1]
    log.assign("stream", np.repeat(np.arange(count), length))
    log.provenance["environments"] = count


def _ogbench(log: Log, options: ImportOptions) -> None:
    """`terminals` only ends a trajectory. `masks` is 0 where the goal is reached."""
    is_raw = {"qpos", "qvel"} <= set(log.names) and "reward" not in log.roles
    is_named = not options.columns.keys().isdisjoint(
        ["terminated", "truncated", "done", "not_done"]
    )
    if (
        is_named
        or not (is_raw or {"masks", "valids"} & log.arrays.keys())
        or "truncated" in log.roles
    ):
        return
    if not (flags := [role for role in ("terminated", "done") if role in log.roles]):
        if "masks" in log.arrays and log.arrays["masks"].size == log.stored_rows:
            log.assign("not_done", log.arrays["masks"], "masks")
        return
    log.format, log.repeated_flags = "OGBench", "first"
    log.roles["truncated"] = log.roles[flags[0]]
    for role in flags:
        del log.roles[role]
    if "masks" in log.arrays:
        log.assign("not_done", log.arrays["masks"], "masks")
    if "valids" in log.arrays:
        log.final_rows = np.asarray(log.arrays["valids"]).ravel() == 0
        log.assign("truncated", log.final_rows, "valids")


def _rlds(log: Log, options: ImportOptions) -> None:
    """The row with `is_last` holds the final observation, and fillers for its action and reward.

    Some collections put a real step there instead, which shows in its reward.
    """
    if (
        "done" not in log.roles
        or plain(log.column_at("done")) != "islast"
        or "next_observation" in log.roles
    ):
        return
    last = log.scalars("done") == 1
    if not np.nan_to_num(log.rewards(np.flatnonzero(last))).any():
        log.format, log.final_rows = f"RLDS in {log.format}", last
    elif "episode_start" in log.roles:
        first = np.flatnonzero(log.scalars("episode_start") == 1)
        if len(first) > 1 and not (log.rewards(first).any() or log.read("action", first).any()):
            raise UserError(
                "each episode's first row has no action and no reward, and its last row has a "
                "reward, so rows seem to hold the step that led to them; move actions and rewards "
                "up by one row"
            )
