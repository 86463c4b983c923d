"""Where a log's episodes end, why they do, and which row holds each next observation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.continuity import find_breaks, refuse_shifted_flags
from offrl.datasets.log import Log

_FLAGS = ("terminated", "truncated", "done", "not_done", "episode_start")


@dataclass(frozen=True)
class Transitions:
    """For each transition, in order."""

    rows: Array
    next_rows: Array  # where its next observation is, if the log has no column for that
    terminated: Array
    truncated: Array
    cut: Array  # its episode was cut short by collection
    notes: dict[str, Any]


def find_transitions(log: Log, time_limit: int | None, done_means: str | None) -> Transitions:
    rows, marked = _order(log)
    maybe_final = _blank_rows(log)[rows]
    flags = {role: _flag(log, role, rows, maybe_final) for role in _FLAGS if role in log.roles}
    if "not_done" in flags:
        flags["terminated"] = ~flags.pop("not_done") & ~maybe_final
    if "episode_start" in flags:
        marked |= np.append(flags.pop("episode_start")[1:], True)
    has_marks = not {"episode", "step", "episode_start"}.isdisjoint(log.roles)
    flagged = np.any([np.zeros(len(rows), bool), *flags.values()], axis=0)

    # A row with only an observation closes the episode of the row before it.
    after_end = np.append(False, flagged[:-1])
    final = (
        maybe_final
        & (marked | flagged | after_end)
        & np.append(False, ~(marked | maybe_final)[:-1])
    )
    has_final = np.append(final[1:], False)
    next_rows = np.append(rows[1:], rows[-1])[~final]
    flags = {role: (f | (has_final & np.append(f[1:], False)))[~final] for role, f in flags.items()}
    rows, ends, has_final = rows[~final], (marked | flagged | has_final)[~final], has_final[~final]
    ends[-1] = True

    notes: dict[str, Any] = {}
    has_next = "next_observation" in log.roles
    says_truncation = has_marks or "truncated" in flags or flags.keys() >= {"terminated", "done"}
    if has_next:
        breaks = find_breaks(log, rows, ends)
        # Rows in no order at all are a shuffled replay buffer, not one-step episodes.
        if not says_truncation and 0 < breaks.sum() <= len(rows) / 2:
            ends, notes["ends_found_by_continuity"] = ends | breaks, int(breaks.sum())
    else:
        if not (flags or has_marks or time_limit):
            raise UserError(
                "nothing marks where its episodes end; add an episode or a done column, "
                "or set time_limit if they all have one length"
            )
        if time_limit and not says_truncation:
            ends |= _lengths(ends) % time_limit == 0
        refuse_shifted_flags(log, rows, ends & ~has_final)
        _refuse_missing_steps(log, rows, ends)

    terminated, cut = _reasons(log, rows, flags, ends, has_final, time_limit, done_means)
    cut[ends] |= np.isin(rows[ends], log.cut_rows) & ~terminated[ends]
    truncated = (ends & ~terminated) | flags.get("truncated", False)
    # Without a next observation a terminated row is still whole, but a truncated one is not.
    unknown = ends & ~has_final & (not has_next)
    next_rows, lost = np.where(unknown, rows, next_rows), unknown & ~terminated
    if lost.any():
        notes["rows_dropped_without_next_observation"] = int(lost.sum())
        before = np.append(lost[1:], False) & ~ends
        truncated, cut = truncated | before, cut | (before & np.append(cut[1:], False))
    if lost.all():
        raise UserError("no row has a next observation, so it holds no transitions")
    kept = ~lost
    return Transitions(
        rows[kept], next_rows[kept], terminated[kept], truncated[kept], cut[kept], notes
    )


def _reasons(
    log: Log,
    rows: Array,
    flags: dict[str, Array],
    ends: Array,
    has_final: Array,
    time_limit: int | None,
    done_means: str | None,
) -> tuple[Array, Array]:
    """Which ends are terminations, and which were cut short by collection."""
    lengths = _lengths(ends)
    at_limit = lengths == (time_limit or 0)
    unflagged = ends & ~np.any([np.zeros(len(ends), bool), *flags.values()], axis=0)
    # An unflagged end was cut short if the log would have flagged any real one, or stops there.
    would_flag = "done" in flags or flags.keys() >= {"terminated", "truncated"}
    stops = (np.arange(len(ends)) == len(ends) - 1) & ~has_final
    cut = unflagged & ~at_limit & (would_flag | stops)
    if "terminated" in flags:
        return flags["terminated"], cut
    if done_means and "done" not in flags:
        cut[:] = False
    unexplained = flags.get("done", ends & ~cut) & ~flags.get("truncated", np.False_)
    if "truncated" in flags or done_means == "terminated" or not unexplained.any():
        return unexplained, cut
    if done_means == "truncated":
        return np.zeros_like(ends), cut
    what = f"'{log.column_at('done')}' does" if "done" in flags else "it does"
    if time_limit is None:
        raise UserError(
            f"{what} not say whether an episode failed or ran out of time; name the env, or set "
            "time_limit to the length at which episodes were cut off, or set done_means to "
            "terminated or truncated"
        )
    if lengths.max() > time_limit:
        raise UserError(
            f"the episode that ends at {log.place(rows[lengths.argmax()])} has {lengths.max()} "
            f"steps, over the time limit of {time_limit}; set time_limit or done_means"
        )
    return unexplained & ~at_limit, cut


def _row_numbers(count: int) -> Array:
    # Several such arrays are alive at once, and are most of what an import needs in memory.
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def _lengths(ends: Array) -> Array:
    """How many rows each row's episode has had, up to and with that row."""
    index = _row_numbers(len(ends))
    return index + 1 - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), index, 0))


def _order(log: Log) -> tuple[Array, Array]:
    """Rows by episode and step, and which of them those two columns mark as an episode's last."""
    rows, marked = _row_numbers(len(log)), np.zeros(len(log), bool)
    step = np.nan_to_num(log.scalars("step"), nan=np.inf) if "step" in log.roles else None
    if "episode" in log.roles:
        episode = log.scalars("episode")
        if len(empty := np.flatnonzero(episode != episode)):
            log.refuse(log.column_at("episode"), empty[0], "is empty; fill it in on every row")
        rows = rows[np.lexsort([episode] if step is None else [step, episode])]
        marked[:-1] = episode[rows[1:]] != episode[rows[:-1]]
        if step is not None and len(
            twice := rows[1:][(step[rows[1:]] == step[rows[:-1]]) & ~marked[:-1]]
        ):
            log.refuse(log.column_at("step"), twice[0], "this episode has this step twice")
    elif step is not None:
        marked[:-1] = step[1:] <= step[:-1]
    marked[-1] = True
    return rows, marked


def _blank_rows(log: Log) -> Array:
    """Those with neither an action nor a reward."""
    if log.final_rows is not None:
        return log.final_rows
    blank = np.isnan(log.scalars("reward"))
    blank[blank] = np.isnan(log.read("action", np.flatnonzero(blank))).all(1)
    return blank


def _flag(log: Log, role: str, rows: Array, may_be_empty: Array) -> Array:
    values = log.scalars(role)[rows]
    if len(
        wrong := np.flatnonzero((values != 0) & (values != 1) & ~(np.isnan(values) & may_be_empty))
    ):
        value = "an empty cell" if np.isnan(values[wrong[0]]) else f"{values[wrong[0]]:g}"
        log.refuse(log.column_at(role), rows[wrong[0]], f"{value} is neither true nor false")
    return values == 1


def _refuse_missing_steps(log: Log, rows: Array, ends: Array) -> None:
    if "step" in log.roles and not ends.all():
        gaps, inside = np.diff(log.scalars("step")[rows]), ~ends[:-1]
        if np.median(gaps[inside]) == 1 and len(skips := np.flatnonzero(inside & (gaps > 1))):
            problem = "steps are missing before it, so the next observation there is unknown"
            log.refuse(log.column_at("step"), rows[skips[0] + 1], problem)
