"""Finds end flags that do not lie where the observations jump."""

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.log import WINDOW, Log
from offrl.datasets.summary import same_observations

_SAMPLED_ENDS = 200


def find_breaks(log: Log, rows: Array, ends: Array) -> Array:
    """Unflagged rows whose next observation is not the next row's observation."""
    jumps = np.zeros(len(rows), bool)
    for start in range(0, len(rows) - 1, WINDOW):
        window = rows[start : start + WINDOW + 1]
        reached = log.read("next_observation", window[:-1], np.float32)
        begun = log.read("observation", window[1:], np.float32)
        jumps[start : start + len(reached)] = ~same_observations(reached, begun)
    breaks, smooth = jumps & ~ends, ends & ~jumps
    smooth[-1] = False
    for shift in (-1, 1):
        beside = np.flatnonzero(breaks & np.roll(smooth, shift))
        if len(beside) > breaks.sum() / 2:
            raise _shifted(log, rows[beside[0]], shift)
    return breaks


def refuse_shifted_flags(log: Log, rows: Array, ends: Array) -> None:
    """Without next observations: a reset shows as a jump, which must come right after the flag."""
    around = np.flatnonzero(ends)[:_SAMPLED_ENDS, None] + np.arange(-2, 4)
    around = around[(around[:, 0] >= 0) & (around[:, -1] < len(rows))]
    around = around[ends[around].sum(1) == 1]
    if len(around) < 2:
        return
    seen = log.read("observation", rows[around].ravel())
    if not np.isfinite(seen).all():
        return  # reading the rows will name the cell
    seen = (seen / (seen.std(0) + 1e-12)).reshape(*around.shape, -1)
    jumps = np.linalg.norm(np.diff(seen, axis=1), axis=2)  # the middle one follows the flag
    for shift in (-1, 1):
        stands_out = jumps[:, 2 + shift] > 3 * np.delete(jumps, 2 + shift, axis=1).max(1)
        if stands_out.mean() > 0.7 and jumps[:, 2].all():
            raise _shifted(log, rows[around[stands_out][0, 2 + shift]], shift)


def _shifted(log: Log, row: int, shift: int) -> UserError:
    return UserError(
        f"continuity breaks after {log.place(row)}, but the episode's end is flagged one row "
        f"{'later' if shift < 0 else 'earlier'}; put each flag on its episode's last row"
    )
