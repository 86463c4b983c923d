"""Puts a log's rows in the order in which they happened, by its ids, steps and times."""

from typing import Any, NamedTuple

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions


class Order(NamedTuple):
    """For each row, in order."""

    rows: Array
    marked: Array  # an id or a step count says that it is its episode's last
    stops: Array  # it is the last that its environment logged
    before_gap: Array  # rows are missing after it
    period: float | None = None  # of the time column, if that is regular
    ties: Array | None = None  # rows that share their time with the row before


def row_numbers(count: int) -> Array:
    # Several such arrays are alive at once, and are most of what an import needs in memory.
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def find_order(log: Log, options: ImportOptions, flagged: Array) -> Order:
    """`flagged` has the stored rows on which some flag ends an episode."""
    rows = row_numbers(len(log)) if log.order is None else log.order
    rows = rows[::-1] if options.reverse else rows
    if options.envs:
        log.assign("stream", row_numbers(len(log)) % options.envs)
    groups = [_filled(log, role) for role in ("episode", "stream") if role in log.roles]
    if groups:
        rows = rows[np.lexsort([group[rows] for group in groups])]
    stops = _changes(
        log.scalars("stream")[rows] if "stream" in log.roles else np.zeros(len(rows), bool)
    )
    marked = np.zeros(len(rows), bool)
    if "episode" in log.roles:
        marked = _changes(log.scalars("episode")[rows]) | stops
    last = marked | stops
    before_gap = np.zeros(len(rows), bool)
    if "step" in log.roles:
        step = np.nan_to_num(log.scalars("step"), nan=np.inf)
        if "episode" in log.roles:
            rows = _sorted_within(rows, last, step)
            if len(twice := rows[1:][(np.diff(step[rows]) == 0) & ~last[:-1]]):
                remedy = "remove the row, or if this is no step count, set `columns: {step: null}`"
                log.refuse(
                    log.column_at("step"), twice[0], f"this episode has this step twice; {remedy}"
                )
        else:
            marked = np.append(np.diff(step[rows]) <= 0, False) & ~stops
        if "time" not in log.roles:
            gaps = np.append(np.diff(step[rows]), [1])
            inside = ~(marked | stops | flagged[rows]) & np.isfinite(gaps)
            before_gap = inside & (gaps > 1) & (inside.any() and np.median(gaps[inside]) == 1)
            if before_gap.any() and not options.jumps and "next_observation" not in log.roles:
                problem = "steps are missing before it, so the next observation there is unknown"
                log.refuse(
                    log.column_at("step"),
                    rows[before_gap.argmax() + 1],
                    f"{problem}; set `jumps: cut`",
                )
            before_gap &= options.jumps == "cut"
    order = Order(rows, marked, stops, before_gap)
    return _by_time(log, order, last, flagged, options) if "time" in log.roles else order


def _by_time(log: Log, order: Order, last: Array, flagged: Array, options: ImportOptions) -> Order:
    time, rows = _filled(log, "time"), order.rows
    within = ~last[:-1]
    falls = within & (np.diff(time[rows]) < 0)
    # A clock that starts again with each episode already has the rows in order.
    restarts = "episode" not in log.roles and not (falls & ~flagged[rows][:-1]).any()
    if "step" not in log.roles and falls.any() and not restarts:
        by_time = _sorted_within(rows, last, time)
        has_ties = (within & (np.diff(time[by_time]) == 0)).any()
        # The end of summer time repeats an hour, which sorting would shuffle into the one before.
        if (
            has_ties
            and min(falls.sum(), (within & ~falls).sum())
            <= within.sum() / 1000 + 1
            < within.sum() / 10
        ):
            by_time = (
                rows
                if falls.sum() < within.sum() / 2
                else _sorted_within(rows, last, -row_numbers(len(log)))
            )
        elif has_ties and "episode" in log.roles:
            row = by_time[1:][within & (np.diff(time[by_time]) == 0)][0]
            problem = "this episode has this time twice, so the order is unknown"
            log.refuse(
                log.column_at("time"),
                row,
                f"{problem}; remove the repeated row, or name a `step` column",
            )
        rows = by_time
    steps, inside = np.diff(time[rows]), within & ~flagged[rows][:-1] & ~order.marked[:-1]
    forward = steps[inside & (steps > 0)][:1_000_000]
    period = float(np.median(forward)) if len(forward) else 0.0
    is_regular = bool(period) and np.mean(np.abs(forward - period) <= 0.1 * period) > 0.5
    longest = _longest_step(log, options.max_gap) or (1.5 * period if is_regular else np.inf)
    # A row that has its own next observation needs no other.
    cuts = options.max_gap or "next_observation" not in log.roles
    before_gap = np.append(inside & ((steps > longest) | (steps < 0)) & bool(cuts), False)
    ties = rows[1:][within & (steps == 0)] if "episode" not in log.roles else None
    return Order(rows, order.marked, order.stops, before_gap, period if is_regular else None, ties)


def _longest_step(log: Log, max_gap: float | str | None) -> float | None:
    if isinstance(max_gap, str) != log.has_dates and max_gap is not None:
        wanted = "a duration such as '3 days'" if log.has_dates else "a number, as the times are"
        raise UserError(f"max_gap: should be {wanted}; got {max_gap!r}")
    if not isinstance(max_gap, str):
        return max_gap
    import pandas as pd

    try:
        return pd.Timedelta(max_gap).total_seconds()
    except ValueError:
        raise UserError(
            f"max_gap: should be a duration such as '3 days'; got {max_gap!r}"
        ) from None


def _filled(log: Log, role: str) -> Array:
    values = log.scalars(role)
    if len(empty := np.flatnonzero(values != values)):
        log.refuse(log.column_at(role), empty[0], "is empty; fill it in on every row")
    return values


def _changes(ids: Array) -> Array:
    return np.append(ids[1:] != ids[:-1], True)


def _sorted_within(rows: Array, last: Array, key: Any) -> Array:
    """Sorts each group of rows by the key. `last` marks the groups' ends."""
    values = key[rows]
    if not (~last[:-1] & (values[1:] < values[:-1])).any():
        return rows
    return rows[np.lexsort([values, np.cumsum(last, dtype=rows.dtype) - last])]
