"""Where a log's episodes end, why they do, and which row holds each next observation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.continuity import BACKWARDS, Continuity
from offrl.datasets.endings import end_reasons, lengths_so_far
from offrl.datasets.log import Log, windows
from offrl.datasets.options import ImportOptions
from offrl.datasets.ordering import find_order

_FLAGS = ("terminated", "truncated", "done", "not_done", "episode_start")


@dataclass(frozen=True)
class Transitions:
    """For each transition, in order."""

    rows: Array
    next_rows: Array  # the row whose observation is its next one, or -1 for its own column
    terminated: Array
    truncated: Array
    cut: Array  # it ends an episode of which the log has only a part
    dropped_reward: Array | None
    notes: dict[str, Any]
    is_in_file_order: bool


def find_transitions(log: Log, options: ImportOptions, time_limit: int | None) -> Transitions:
    steps = _Steps(log, options, time_limit)
    if log.header is None:
        steps.drop_padding()
        steps.merge_repeated_flags()
    steps.drop_final_rows()
    if log.header is None:
        steps.decide_on_one_step()
        steps.find_unflagged_ends()
    return steps.transitions()


class _Steps:
    """A log's rows in order, as they are whittled down to its steps."""

    def __init__(self, log: Log, options: ImportOptions, time_limit: int | None) -> None:
        self.log, self.options, self.time_limit = log, options, time_limit
        self.notes: dict[str, Any] = {}
        self.has_next = "next_observation" in log.roles
        self.has_marks = not {"episode", "step", "episode_start"}.isdisjoint(log.roles)
        blank = _blank_rows(log)
        flags = {role: _flag(log, role, blank) for role in _FLAGS if role in log.roles}
        if "not_done" in flags:
            flags["terminated"] = ~flags.pop("not_done") & ~blank
        starts = flags.pop("episode_start", None)
        self.order = find_order(
            log, options, np.any([np.zeros(len(log), bool), *flags.values()], 0)
        )
        self.rows, self.marked, self.stops, self.broken = self.order[:4]
        self.is_in_file_order = bool((np.diff(self.rows) > 0).all())
        self.blank, self.flags = blank[self.rows], {r: flag[self.rows] for r, flag in flags.items()}
        if starts is not None:
            self.marked = self.marked | np.append(starts[self.rows][1:], False)
        self.next_rows = np.append(self.rows[1:], self.rows[-1])
        self.has_final = np.zeros(len(self.rows), bool)
        self.lacks_next = np.zeros(len(self.rows), bool)

    @property
    def flagged(self) -> Array:
        return np.any([np.zeros(len(self.rows), bool), *self.flags.values()], axis=0)

    @property
    def ends(self) -> Array:
        return self.flagged | self.marked | self.stops | self.broken | self.has_final

    def _continuity(self) -> Continuity:
        return Continuity(self.log, self.rows, self.ends)

    def _drop(self, unwanted: Array, note: str | None = None) -> None:
        """An end that was marked on a dropped row moves to the last row that is kept before it."""
        if not unwanted.any():
            return
        if unwanted.all():
            raise UserError("it holds no steps: every row is padding, or lacks its action")
        kept = np.flatnonzero(~unwanted)
        for name in ("marked", "stops", "broken"):
            setattr(self, name, np.logical_or.reduceat(getattr(self, name), kept))
        for name in ("rows", "next_rows", "blank", "has_final", "lacks_next"):
            setattr(self, name, getattr(self, name)[kept])
        self.flags = {role: flag[kept] for role, flag in self.flags.items()}
        if note:
            self.notes[note] = int(unwanted.sum())

    def drop_padding(self) -> None:
        """Rows of nothing but zeros that fill up an episode, or a buffer that was never full."""
        log, choice = self.log, self.options.padding
        if choice == "keep" or log.width("observation") < 2:
            return
        zero = np.concatenate([log.rewards(rows) == 0 for rows in windows(self.rows)]) & ~self.blank
        for role in ("action", "observation"):
            zero[zero] = np.concatenate(
                [~log.read(role, r, np.float32).any(1) for r in windows(self.rows[zero])]
            )
        # A run of them counts if it reaches the end of its group, or begins where an episode ended.
        edges = np.flatnonzero(np.diff(zero, prepend=False, append=False))
        first, after = edges[::2], edges[1::2]
        counts = (after - first > 1) & (
            self.stops[after - 1] | (self.flagged[first - 1] & (first > 0))
        )
        if counts.any() and choice is None and not (self._continuity().sample % 1).any():
            return  # among whole numbers, such as the corner of a grid, zeros are ordinary
        if counts.any() and choice is None:
            raise UserError(
                f"from {log.place(self.rows[first[counts][0]])} on, "
                f"{(after - first)[counts][0]:,} rows hold nothing but zeros, as padding does; "
                "set `padding: drop`, or `keep` if they are real"
            )
        if choice == "drop":
            self._drop(zero, "padding_rows_dropped")

    def merge_repeated_flags(self) -> None:
        """D4RL's antmaze keeps `terminals` set for as long as the goal is held, and goes on."""
        role = next((role for role in ("terminated", "done") if role in self.flags), None)
        choice = self.options.repeated_flags or self.log.repeated_flags
        if role is None or choice == "each":
            return
        last = self.marked | self.stops | self.flags.get("truncated", False)
        flag, first = self.flags[role], np.append(True, last[:-1])
        early = flag & ~last & ~np.append(self.blank[1:], False)
        if choice is None:
            if not (last[:-1].any() and early.any()) or self.options.one_step:
                return
            in_runs = np.append(flag[1:], False)[early].mean() > 0.5
            if (
                not in_runs
                and self.has_marks
                and first[early].mean() > 0.8
                and not flag[last & ~first].any()
            ):
                raise UserError(BACKWARDS)
            if not (
                in_runs
                and (self.has_marks or self._continuity().goes_on_after(np.flatnonzero(early)))
            ):
                return
            if (early & first).sum() > (flag & (first | ~np.roll(flag, 1))).sum() / 2:
                name = self.log.column_at(role if role in self.log.roles else "not_done")
                raise UserError(
                    f"'{name}' is set on every row of "
                    "some episodes. Set `repeated_flags: last` if it says how the episode ended, "
                    "or `each` if every such row is an episode"
                )
        if choice == "last":
            self.flags[role] = flag & (last | ~np.append(flag[1:], False))
            return
        count = np.cumsum(flag, dtype=self.rows.dtype) - flag
        self._drop(
            count > np.maximum.accumulate(np.where(first, count, 0)),
            "rows_dropped_after_termination",
        )

    def drop_final_rows(self) -> None:
        """A row with only an observation closes the episode of the row before it."""
        flagged, grouped = self.flagged, self.marked | self.stops
        after_flag = np.append(False, (flagged & ~self.stops)[:-1])
        any_terminated = bool(np.any(self.flags.get("terminated", False)))
        is_plain = self.log.header is None and flagged.any() and not self.blank.any()
        if is_plain and self._continuity().has_reset_rows(self.stops | ~flagged, any_terminated):
            if self.has_next:
                return self._drop(after_flag, "reset_rows_dropped")
            self.blank, self.notes["reset_rows_dropped"] = after_flag, int(after_flag.sum())
            grouped = self.stops
        final = self.blank & (grouped | flagged | after_flag)
        lone = final & np.append(
            True, (grouped | self.blank)[:-1]
        )  # an episode with no step at all
        self.has_final = np.append((final & ~lone)[1:], False)
        self.flags = {
            r: f | (self.has_final & np.append(f[1:], False)) for r, f in self.flags.items()
        }
        self._drop(final)

    def decide_on_one_step(self) -> None:
        """Whether each row is a decision on its own, as in a recommender's log."""
        log, choice, ends = self.log, self.options.one_step, self.ends
        is_unmarked = not (self.flags or self.has_marks or self.has_next or self.time_limit)
        ties = self.order.ties if self.order.ties is not None else self.rows[:0]
        if choice is None and is_unmarked and "stream" not in log.roles:
            choice = self._rows_stand_alone(len(ties))
        elif choice is None and ends.all() and len(ends) > 3 and not self.options.jumps:
            says_so = self.flags and self.flagged.all()
            if not says_so or (
                self.has_next and self._continuity().goes_on_after(np.arange(len(ends) - 1))
            ):
                role = next(
                    r
                    for r in (*(() if says_so else ("step", "episode")), *_FLAGS, "time", "stream")
                    if r in log.roles
                )
                raise UserError(
                    f"by '{log.column_at(role)}', every episode is one step long. If that is so, "
                    "set `one_step: true`; else name the right columns, or set `columns: "
                    f"{{{role}: null}}`"
                    + ", or `reverse: true` if it counts down"
                    * (role == "step")
                )
        if choice is False and ends.all() and len(ends) > 1:
            raise UserError("one_step is false, but its columns end an episode at every row")
        if choice:
            self.flags, self.notes["read_as"] = (
                {"terminated": np.ones(len(ends), bool)},
                "one-step episodes",
            )
            self.broken[:] = False
        elif (
            len(ties) > len(ends) / 10
            and self.order.period
            and not (self.options.jumps or self.has_next or self.has_marks)
        ):
            if np.median(np.append(self._continuity().change(), [1])) > 0.5:
                problem = (
                    "many rows share their time, as if several customers or machines were logged"
                )
                log.refuse(
                    log.column_at("time"),
                    ties[0],
                    f"{problem}; name their column as the `episode`, or set `one_step: true`",
                )
        elif is_unmarked:
            self.notes["read_as"] = "one unbroken run"

    def _rows_stand_alone(self, ties: int) -> bool:
        change = self._continuity().change() if len(self.rows) > 1 else np.zeros(0)
        if self.order.period or not len(change) or np.median(change) < 0.5:
            return False
        if not self.options.jumps:
            self._continuity().refuse_interleaving()
        # A state that the action drives hard changes a lot, and yet follows from the row before.
        if np.median(explained := self._continuity().explained()) > 0.5:
            return False
        if np.median(change) > 0.7 and change.min() > 0.3 and explained.max() < 0.5:
            return True
        raise UserError(
            "nothing marks where its episodes end, and only some features carry on from row to "
            "row. Name an `episode` or a `done` column, or set `one_step`: true if each row "
            "stands alone, and false if they are one run"
        )

    def find_unflagged_ends(self) -> None:
        flags, choice = self.flags, self.options.jumps
        says_truncation = (
            self.has_marks or "truncated" in flags or flags.keys() >= {"terminated", "done"}
        )
        splits = not self.has_next or (self.options.time_limit and "done" not in flags)
        if self.time_limit and splits and not says_truncation:
            self.marked = self.marked | (lengths_so_far(self.ends) % self.time_limit == 0)
        if self.ends.all():
            return
        continuity = self._continuity()
        if self.has_next:
            if (
                continuity.ends_lead_to_resets(self.stops)
                and "final_observation" not in self.log.roles
            ):
                self.lacks_next = self.ends & ~self.stops | self.flagged
            jumps = continuity.jumps_with_next(is_settled=bool(choice))
            if not (says_truncation or choice) and jumps.any():
                self.marked, self.notes["ends_found_by_continuity"] = (
                    self.marked | jumps,
                    int(jumps.sum()),
                )
                return
        else:
            is_ordered = not {"step", "time"}.isdisjoint(self.log.roles)
            if not choice:
                continuity.refuse_shifted_flags(
                    self.ends & ~self.has_final & ~self.broken & ~self.stops
                    | self.flagged & ~self.has_final
                )
                if not is_ordered:
                    continuity.refuse_interleaving()
            if choice != "cut" and (choice or is_ordered or self.has_marks):
                return
            jumps = continuity.jumps_without_next()
        if choice == "cut":
            self.broken = self.broken | jumps
        elif not choice:
            continuity.refuse(jumps)

    def _with_evident_reason(self) -> ImportOptions:
        """Episodes such as days, after which both the clock and the observations carry on, did
        not terminate."""
        options, ends = self.options, np.flatnonzero((self.marked & ~self.broken)[:-1])
        if self.order.period and len(ends) and not (self.flags or options.done_means):
            time = self.log.scalars("time")
            pauses = time[self.rows[ends + 1]] - time[self.rows[ends]]
            ends = ends[np.isclose(pauses, self.order.period, rtol=0.1)]
            if len(ends) > len(pauses) / 2 and self._continuity().goes_on_after(ends):
                return options.model_copy(update={"done_means": "truncated"})
        return options

    def transitions(self) -> Transitions:
        log, rows, ends = self.log, self.rows, self.ends
        stops = self.stops & ~self.has_final
        terminated, cut = end_reasons(
            log,
            self._with_evident_reason(),
            self.time_limit,
            rows,
            self.flags,
            ends,
            stops,
            self.broken,
        )
        if self.broken.any():
            self.notes["gaps_cut"] = int(self.broken.sum())
        truncated = (ends & ~terminated) | self.flags.get("truncated", False)
        if self.has_next:
            last = np.flatnonzero(ends)
            empty = [
                np.isnan(log.read("next_observation", r, np.float32)).all(1)
                for r in windows(rows[last])
            ]
            self.lacks_next[last] |= np.concatenate(empty) & log.is_table
            unknown, next_rows = self.lacks_next, np.full_like(rows, -1)
        else:
            unknown, next_rows = ends & ~self.has_final, self.next_rows
        # Without a next observation a terminated row is still whole, but a truncated one is not.
        next_rows, lost, dropped_reward = (
            np.where(unknown, rows, next_rows),
            unknown & ~terminated,
            None,
        )
        if lost.all():
            raise UserError("no row has a next observation, so it holds no transitions")
        if lost.any():
            self.notes["rows_dropped_without_next_observation"] = int(lost.sum())
            before = np.append(lost[1:], False) & ~ends
            truncated, cut = truncated | before, cut | (before & np.append(cut[1:], False))
            dropped_reward = np.zeros(len(rows), np.float32)
            dropped_reward[before] = np.nan_to_num(log.rewards(rows[np.roll(before, 1)]))
            dropped_reward = dropped_reward[~lost] if dropped_reward.any() else None
        rows, next_rows = rows[~lost], next_rows[~lost]
        terminated, truncated, cut = terminated[~lost], truncated[~lost], cut[~lost]
        return Transitions(
            rows,
            next_rows,
            terminated,
            truncated,
            cut,
            dropped_reward,
            self.notes,
            self.is_in_file_order,
        )


def _blank_rows(log: Log) -> Array:
    """Those with neither an action nor a reward."""
    if log.final_rows is not None:
        return np.asarray(log.final_rows[: len(log)], bool)
    role = next((role for role in ("reward", "cost") if role in log.roles), None)
    blank = np.isnan(log.scalars(role)) if role else np.ones(len(log), bool)
    found = [np.isnan(log.read("action", rows)).all(1) for rows in windows(np.flatnonzero(blank))]
    blank[blank] = np.concatenate(found)
    return blank


def _flag(log: Log, role: str, may_be_empty: Array) -> Array:
    values = log.scalars(role)
    if len(
        wrong := np.flatnonzero((values != 0) & (values != 1) & ~(np.isnan(values) & may_be_empty))
    ):
        value = "an empty cell" if np.isnan(values[wrong[0]]) else f"{values[wrong[0]]:g}"
        log.refuse(log.column_at(role), wrong[0], f"{value} is neither true nor false")
    return values == 1
