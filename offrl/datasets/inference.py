"""A log's shapes and, without a simulator, its spaces: those stated, or else its data's."""

import math
from collections.abc import Iterator

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.core.spaces import Space, Spec
from offrl.datasets.log import WINDOW, Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.roles import VECTORS
from offrl.simulators.simulator import is_image

# A single column of whole numbers is taken as discrete if it spans no more values than this.
_MOST_DISCRETE_VALUES = 1000


def check_shapes(log: Log) -> None:
    """From the arrays' headers alone, before any of them is read."""
    if not len(log):
        raise UserError("it has no rows")
    size = 0
    for role, parts in log.roles.items():
        for name, _ in parts:
            array = log.arrays[name]
            if array.dtype.kind not in "biuf":
                raise UserError(f"column '{name}' holds {array.dtype}, not numbers or flags")
            if len(array) != len(log):
                raise UserError(
                    f"column '{name}' has {len(array):,} rows, and the rewards {len(log):,}"
                )
            if is_image(array.shape[1:], array.dtype):
                raise UserError(
                    f"column '{name}' holds images {array.shape[1:]}, which are not supported"
                )
        if role not in VECTORS and log.width(role) != 1:
            shape = (len(log), log.width(role))
            raise UserError(
                f"column '{parts[0][0]}' is shaped {shape}; a {role} is one value a row"
            )
        size += 4 * len(log) * log.width(role)
    require_memory(size, "it")
    if "next_observation" in log.roles and log.width("next_observation") != log.width(
        "observation"
    ):
        widths = log.width("observation"), log.width("next_observation")
        raise UserError("observations have {} values, and next observations {}".format(*widths))


def infer_spec(log: Log, rows: Array, options: ImportOptions) -> Spec:
    return Spec(
        observation=_observation_space(log, options), action=_action_space(log, rows, options)
    )


def _observation_space(log: Log, options: ImportOptions) -> Space:
    if options.discrete_observations:
        return Space(size=options.discrete_observations, discrete=True)
    if log.observation:
        return log.observation
    parts = log.roles["observation"]
    if all(key for _, key in parts):
        widths = tuple((key, math.prod(log.arrays[name].shape[1:])) for name, key in parts)
        return Space(size=log.width("observation"), parts=widths)
    roles: list[str] = [role for role in ("observation", "next_observation") if role in log.roles]
    return _discrete(log, roles, np.arange(len(log))) or Space(size=log.width("observation"))


def _action_space(log: Log, rows: Array, options: ImportOptions) -> Space:
    bounded = options.action_low is not None or options.action_high is not None
    if options.discrete_actions:
        return Space(size=options.discrete_actions, discrete=True)
    if not bounded and log.action:
        return log.action
    if not (bounded or log.continuous_actions) and (space := _discrete(log, ["action"], rows)):
        return space
    size = log.width("action")
    ranges = [(np.fmin.reduce(w), np.fmax.reduce(w)) for w in _windows(log, "action", rows)]
    found = np.fmin.reduce([r[0] for r in ranges]), np.fmax.reduce([r[1] for r in ranges])
    bounds = []
    for key, seen in zip(("action_low", "action_high"), found, strict=True):
        given = getattr(options, key)
        if given is not None and len(given) not in (1, size):
            raise UserError(f"{key} has {len(given)} values, and the actions have {size}")
        bound = np.nan_to_num(seen) if given is None else np.broadcast_to(np.float32(given), size)
        bounds.append(tuple(bound.tolist()))
    return Space(size=size, low=bounds[0], high=bounds[1])


def _discrete(log: Log, roles: list[str], rows: Array) -> Space | None:
    if log.width(roles[0]) != 1:
        return None
    lowest, highest = math.inf, -math.inf
    for window in (window for role in roles for window in _windows(log, role, rows)):
        values = window[np.isfinite(window)]
        if (values != np.round(values)).any():
            return None
        lowest, highest = values.min(initial=lowest), values.max(initial=highest)
    if not 0 <= highest - lowest < _MOST_DISCRETE_VALUES:
        return None
    return Space(size=int(highest - lowest) + 1, discrete=True, start=int(lowest))


def _windows(log: Log, role: str, rows: Array) -> Iterator[Array]:
    for start in range(0, len(rows), WINDOW):
        yield log.read(role, rows[start : start + WINDOW], np.float32)
