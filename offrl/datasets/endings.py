"""Why each episode ended. Only a termination stops a bootstrap, so this is never guessed."""

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.log import Log
from offrl.datasets.options import ImportOptions
from offrl.datasets.ordering import row_numbers


def lengths_so_far(ends: Array) -> Array:
    """How many rows each row's episode has had, up to and with that row."""
    index = row_numbers(len(ends))
    return index + 1 - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), index, 0))


def end_reasons(
    log: Log,
    options: ImportOptions,
    time_limit: int | None,
    rows: Array,
    flags: dict[str, Array],
    ends: Array,
    stops: Array,
    broken: Array,
) -> tuple[Array, Array]:
    """For each row: whether it terminates, and whether it ends an episode that is not whole.

    `stops` are the rows at which the logging stopped, and `broken` those before a gap.
    """
    last = np.flatnonzero(ends)
    lengths, flags = np.diff(last, prepend=-1), {role: flag[last] for role, flag in flags.items()}
    limit_counts = options.time_limit or (flags.keys() <= {"done"} and not options.done_means)
    if time_limit and limit_counts and lengths.max() > time_limit:
        raise UserError(
            f"the episode that ends at {log.place(rows[last[lengths.argmax()]])} has "
            f"{lengths.max()} steps, over the time limit of {time_limit}; correct time_limit, or "
            "set done_means instead"
        )
    unflagged = ~np.any([np.zeros(len(last), bool), *flags.values()], axis=0)
    at_limit = lengths == (time_limit or _evident_limit(lengths, unflagged & ~broken[last]))
    # An unflagged end was cut short if the log would have flagged a real one, or stops there.
    has_ids = not {"episode", "step", "episode_start"}.isdisjoint(log.roles)
    would_flag = "done" in flags or ("terminated" in flags and (has_ids or "truncated" in flags))
    is_vouched_for = has_ids and not flags and bool(options.done_means or not _has_objective(log))
    cut = unflagged & ~at_limit & (would_flag | stops[last]) & (not is_vouched_for)
    cut = (cut | broken[last]) if log.header is None else np.isin(rows[last], log.header.cut_rows)

    terminated = _terminations(log, options, time_limit, flags, cut, lengths)
    # The rest of an episode after a gap is not whole either, and its length proves nothing.
    resumed = np.append(False, broken[last[:-1]])
    if "terminated" not in flags and "truncated" not in flags and not options.done_means:
        terminated = terminated & ~resumed
    cut |= resumed
    found = np.zeros((2, len(ends)), bool)
    found[:, last] = terminated, cut
    return found[0], found[1]


def _evident_limit(lengths: Array, unflagged: Array) -> int:
    """Where most unflagged episodes have the very greatest length, that is their time limit."""
    longest = unflagged & (lengths == lengths.max())
    return int(lengths.max()) if longest.sum() >= max(2, unflagged.sum() / 2) else 0


def _has_objective(log: Log) -> bool:
    return "reward" in log.roles or "cost" in log.roles


def _terminations(
    log: Log,
    options: ImportOptions,
    time_limit: int | None,
    flags: dict[str, Array],
    cut: Array,
    lengths: Array,
) -> Array:
    """For each episode."""
    meaning, at_limit, none = options.done_means, lengths == (time_limit or 0), np.zeros_like(cut)
    truncated = flags.get("truncated", none)
    if meaning == "truncated":
        if options.one_step:
            raise UserError("done_means is truncated, but one-step episodes terminate; remove one")
        return none
    if meaning == "terminated":
        told_apart = (
            flags["done"] & ~flags["terminated"]
            if flags.keys() >= {"done", "terminated"}
            else truncated
        )
        if (told_apart & ~flags.get("terminated", none)).any():
            raise UserError(
                "done_means is terminated, but its own flags say that some episodes were "
                "truncated; remove done_means"
            )
    if "terminated" in flags:
        terminated = flags["terminated"]
        timed_out = at_limit | (
            truncated & (lengths == lengths.max()) & (log.repeated_flags is None)
        )
        suspect = terminated & timed_out
        is_systematic = suspect.sum() > 2 or (suspect.sum() == terminated.sum() > 1)
        if (
            not meaning
            and is_systematic
            and suspect.sum() == timed_out.sum()
            and lengths.max() > 1
            and log.header is None
        ):
            name = log.column_at("terminated" if "terminated" in log.roles else "not_done")
            only_those = (
                f"`columns: {{done: {name}}}`"
                if suspect.sum() < terminated.sum()
                else "`done_means: truncated`"
            )
            raise UserError(
                f"'{name}' says that all {suspect.sum():,} episodes that reach the time limit of "
                f"{lengths[suspect][0]} steps terminate there. If they only ran out of time, set "
                f"{only_those}; if they really end there, set `done_means: terminated`"
            )
        return terminated
    unexplained = flags.get("done", ~cut) & ~truncated
    if "truncated" in flags or meaning == "terminated" or not unexplained.any():
        return unexplained
    if time_limit:
        return unexplained & ~at_limit
    if not _has_objective(log):
        return none  # nothing is bootstrapped from demonstrations
    what = f"'{log.column_at('done')}' does" if "done" in flags else "it does"
    raise UserError(
        f"{what} not say whether an episode failed or ran out of time; name the env, or set "
        "time_limit to the length at which episodes were cut off, or set done_means to "
        "terminated or truncated"
    )
