"""What the observations themselves say about which row follows which.

Every measure here is relative to the features' own spread, so none depends on units.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.datasets.log import Log, windows

_SAMPLED_VALUES = 2_000_000
_SAMPLED_ENDS = 200
_MOST_ENVS = 128
BACKWARDS = (
    "its rows seem to run backwards, since end flags stand on episodes' first rows; "
    "name the `time` or `step` column, or set `reverse: true`"
)
_SETTLE = (
    "set `jumps: cut` to end an episode at each jump, or `jumps: ignore` if the rows are right"
)


class Continuity:
    """For a log's rows in order, and those of them that end an episode."""

    def __init__(self, log: Log, rows: Array, ends: Array) -> None:
        self.log, self.rows, self.ends = log, rows, ends
        self.count = min(len(rows), 20_000, max(1000, _SAMPLED_VALUES // log.width("observation")))
        self.sample = self._read("observation", np.arange(self.count))
        self.inside = ~ends[: self.count - 1]

    def _read(self, role: str, positions: Array) -> Array:
        values = self.log.read(role, self.rows[positions], np.float32)
        return values if np.isfinite(values).all() else np.where(np.isinf(values), np.nan, values)

    @cached_property
    def spread(self) -> Array:
        """Each feature's mean distance between unrelated rows."""
        shuffled = np.random.default_rng(0).permutation(self.sample)
        return _gaps(self.sample, shuffled).mean(0)

    @cached_property
    def _scale(self) -> tuple[Array, float]:
        """Each feature's standard deviation, and unrelated rows' summed distance in those units."""
        known = np.ma.masked_invalid(self.sample.astype(np.float64))
        std, level = known.std(0).filled(0), np.abs(known.mean(0).filled(0))
        scale = np.where(self.spread > 0, std, 1e-6 * level + 1e-30).astype(np.float32)
        return scale, float(np.minimum(self.spread / scale, 3).sum()) or 1.0

    def _distance(self, first: Array, second: Array) -> Array:
        """For each row: 0 if they are equal, and about 1 if they are unrelated."""
        scale, unrelated = self._scale
        return (np.minimum(_gaps(first, second), 3 * scale) / scale).sum(1) / unrelated

    def _equal(self, first: Array, second: Array) -> Array:
        return self._distance(first, second) < 1e-4

    def change(self, lag: int = 1) -> Array:
        """For each feature that varies: how much it changes over this many rows, as a share of
        the distance between unrelated rows."""
        rows = self.sample[: 2000 + lag] if lag > 1 else self.sample
        return (
            _gaps(rows[lag:], rows[:-lag]).mean(0)[self.spread > 0] / self.spread[self.spread > 0]
        )

    @cached_property
    def _usual_step(self) -> Array:
        steps = _gaps(self.sample[1:], self.sample[:-1])[self.inside]
        return np.quantile(steps, 0.9, axis=0) if len(steps) else np.zeros(self.sample.shape[1])

    def _linear_surprise(self) -> Callable[[Array, Array], Array]:
        """How far a linear fit misses each step. It sees resets that are no larger than a step."""
        features = slice(0, 64)

        def misses(positions: Array, seen: Array, fit: Array | None) -> tuple[Array, Array]:
            scaled = np.nan_to_num((seen - self.sample[0]) / self._scale[0])[:, features]
            actions = np.nan_to_num(self._read("action", positions))[:, features]
            inputs = np.column_stack([scaled[:-1], actions, np.ones(len(actions))])
            if fit is None:
                fit = np.linalg.lstsq(inputs[self.inside], scaled[1:][self.inside])[0]
            return np.abs(scaled[1:] - inputs @ fit), fit

        errors, fit = misses(np.arange(self.count - 1), self.sample, None)
        usual = np.quantile(errors[self.inside], 0.9, axis=0)
        usual = np.where(self._usual_step[features] > 0, np.maximum(usual, 1e-3), 0)
        return lambda positions, seen: _for_most_features(misses(positions, seen, fit)[0], usual)

    def explained(self) -> Array:
        """For each feature that varies: the share of its variance that the row before explains."""
        scaled = np.nan_to_num((self.sample - self.sample[0]) / self._scale[0])
        scaled = scaled[:, self.spread > 0][:, :64].astype(np.float64)
        actions = np.nan_to_num(self._read("action", np.arange(self.count - 1)))[:, :64]
        inputs = np.column_stack([scaled[:-1], actions, np.ones(len(actions))])
        errors = scaled[1:] - inputs @ np.linalg.lstsq(inputs, scaled[1:])[0]
        free = len(inputs) - inputs.shape[1]
        return 1 - np.square(errors).sum(0) / free / scaled.var(0) if free > 20 else np.zeros(1)

    def _are_resets(self, first: Array, second: Array) -> bool:
        """Whether most of these steps move some feature further than nearly all others do."""
        scale = np.maximum(self._usual_step, 1e-3 * self.spread + 1e-30)
        usual = (_gaps(self.sample[1:], self.sample[:-1])[self.inside] / scale).max(1)
        sizes = (_gaps(first, second) / scale).max(1)
        return (
            len(usual) > 0
            and np.mean(sizes > np.quantile(usual, 0.9)) > 0.6
            and np.median(sizes) > 2
        )

    def _some_ends(self, stops: Array, after: int = 1) -> Array:
        """Those that this many more rows of the same environment follow."""
        ends = np.flatnonzero(self.ends & ~stops)[:_SAMPLED_ENDS]
        return ends[ends + after < len(self.rows)]

    def has_reset_rows(self, stops: Array, any_terminated: bool) -> bool:
        """Gymnasium's vector environments spend the step after an end on a reset. Its row starts
        at the final observation, pays 0, and leads to a fresh start."""
        ends = self._some_ends(stops, after=2)
        if (
            not len(ends)
            or self.log.rewards(self.rows[ends + 1]).any()
            or self.ends[ends + 1].any()
        ):
            return False
        before, final, start = (self._read("observation", ends + k) for k in range(3))
        zeros = np.mean(self.log.rewards(self.rows[: self.count]) == 0)
        no_chance = zeros ** len(ends) < 1e-3
        if "next_observation" in self.log.roles:
            carries_on = self._equal(self._read("next_observation", ends), final).all()
            return bool(
                carries_on and (any_terminated or no_chance or self._are_resets(final, start))
            )
        # Sparse rewards could be 0 there by chance, and then the end flag may be one row early.
        return bool(
            no_chance and self._are_resets(final, start) and not self._are_resets(before, final)
        )

    def ends_lead_to_resets(self, stops: Array) -> bool:
        """In their other mode, an episode's last next observation is already the next start."""
        ends = self._some_ends(stops)
        reached = self._read("next_observation", ends)
        if not (len(ends) and self._equal(reached, self._read("observation", ends + 1)).all()):
            return False
        return self._are_resets(self._read("observation", ends), reached)

    def goes_on_after(self, positions: Array) -> bool:
        """Whether the rows after these carry on from them, with no reset."""
        positions = positions[:_SAMPLED_ENDS]
        following = self._read("observation", positions + 1)
        if "next_observation" in self.log.roles:
            return self._equal(self._read("next_observation", positions), following).mean() > 0.9
        distances = self._distance(self._read("observation", positions), following)
        return float(np.median(distances)) < 0.25

    def jumps_with_next(self, is_settled: bool) -> Array:
        """Unflagged rows whose next observation is not the next row's, beyond the usual noise."""
        misses = np.zeros(len(self.rows), np.float32)
        for at in windows(np.arange(len(self.rows) - 1)):
            misses[at] = self._distance(
                self._read("next_observation", at), self._read("observation", at + 1)
            )
        usual = float(np.median(misses[~self.ends])) if not self.ends.all() else 0.0
        if usual > 1e-4 and not is_settled:
            self._refuse_wrong_order(usual)
        jumps = misses > (max(6 * usual, 2e-3) if usual < 0.5 else 2e-3)
        inside, smooth = jumps & ~self.ends, self.ends & ~jumps
        smooth[-1] = False
        for shift in (-1, 1) if not is_settled else ():
            if len(beside := np.flatnonzero(inside & np.roll(smooth, shift))) > inside.sum() / 2:
                raise self._shifted(int(beside[0]), shift)
        return inside

    def _refuse_wrong_order(self, usual_miss: float) -> None:
        seen, reached = (
            self.sample[:2000],
            self._read("next_observation", np.arange(min(self.count, 2000))),
        )
        if self._equal(seen[:-1], reached[1:]).mean() > 0.5:
            raise UserError(
                "its rows run backwards: each leads to the one above it; set `reverse: true`"
            )
        for lag in range(2, min(_MOST_ENVS, len(seen) // 2) + 1):
            if self._equal(reached[:-lag], seen[lag:]).mean() > 0.5:
                raise _interleaved(lag)
        if usual_miss >= 0.5:
            raise UserError(
                "its rows do not follow from one another: a row's next observation is unlike the "
                "next row's observation. Name the `episode` and `step` or `time` columns that "
                "order them, or for shuffled transitions set `jumps: cut`"
            )

    def refuse_interleaving(self) -> None:
        """Without next observations: most features are far closer to those of some later row."""
        if len(near := self.change()) < 1 or self.count < 30 or np.median(near) < 0.4:
            return
        for lag in range(2, min(_MOST_ENVS, self.count // 10) + 1):
            # A cycle comes close again too, but environments that take turns drift apart as well.
            once, twice = (float(np.median(self.change(k))) for k in (lag, 4 * lag))
            if once < 0.4 * np.median(near) and twice > 1.3 * once and self.inside.mean() > 0.8:
                raise _interleaved(lag)

    def refuse_shifted_flags(self, flagged: Array) -> None:
        """Without next observations: a reset shows as a jump, right after the flag."""
        around = np.flatnonzero(flagged)[:_SAMPLED_ENDS, None] + np.arange(-2, 4)
        around = around[(around[:, 0] >= 0) & (around[:, -1] < len(self.rows))]
        around = around[flagged[around].sum(1) == 1]
        if len(around) < 2:
            return
        seen = np.nan_to_num(self._read("observation", around.ravel()).astype(np.float64))
        seen = (seen / (seen.std(0) + 1e-300)).reshape(*around.shape, -1)
        jumps = np.linalg.norm(np.diff(seen, axis=1), axis=2)  # the middle one follows the flag
        for shift in (-1, 1):
            stands_out = jumps[:, 2 + shift] > 3 * np.delete(jumps, 2 + shift, axis=1).max(1)
            if stands_out.mean() > 0.7 and jumps[:, 2].all():
                if shift < 0 and flagged[0] and not flagged[-1]:
                    raise UserError(BACKWARDS)
                raise self._shifted(around[stands_out][0, 2 + shift], shift)

    def jumps_without_next(self) -> Array:
        """Unflagged rows after which most features leap, to somewhere like an episode's start."""
        starts = self._read("observation", np.append(0, np.flatnonzero(self.ends[:-1]) + 1)[:1000])
        centre = np.nan_to_num(starts).mean(0)
        scatter = np.nan_to_num(starts).std(0) + 0.02 * self._scale[0]
        leaps, surprises, from_start = np.zeros((3, len(self.rows)), np.float32)
        surprise = self._linear_surprise() if len(starts) > 2 and self.inside.sum() > 500 else None
        for at in windows(np.arange(len(self.rows) - 1)):
            seen = self._read("observation", np.append(at, at[-1] + 1))
            leaps[at] = _for_most_features(_gaps(seen[:-1], seen[1:]), self._usual_step)
            surprises[at] = surprise(at, seen) if surprise else 0
            from_start[at] = np.sqrt(
                np.square(np.minimum(_gaps(seen[1:], centre) / scatter, 100)).mean(1)
            )
        at_resets = float(np.median(surprises[self.ends]))
        leaps[self.ends] = surprises[self.ends] = 0
        episode = np.cumsum(self.ends) - self.ends
        steps = np.arange(len(episode)) + 1 - np.searchsorted(episode, episode)
        jumps = leaps > 10
        if len(starts) > 2:
            radius, later = 1.5 + 3 / len(starts) ** 0.5, ~self.ends & (steps > 3)
            near = later & (from_start < radius)
            # Contacts surprise a linear fit too, but by less than the flagged resets do.
            is_sudden = (leaps > 6) | (surprises > max(15, 0.5 * at_resets))
            jumps = (jumps & (from_start < 5)) | (near & is_sudden)
            lengths = steps[self.ends]
            if np.mean(lengths == (usual := int(np.median(lengths)))) >= 0.5 and usual >= 5:
                jumps |= near & (steps % usual == 0)  # just where the others reach a time limit
            # Where no row drifts even close to the starts, to land among them is evidence enough.
            if not (later & ~near & (from_start < 2 * radius)).any() and near.mean() < 0.01:
                jumps |= near & (np.roll(from_start, 1) > 2 * radius)
        # A stock that is refilled leaps too, but it is one feature, and does so in most episodes.
        if (self._usual_step > 0).sum() < 2 and len(np.unique(episode[jumps])) > episode[-1] / 2:
            jumps[:] = False
        # The largest leaps all coming after a multiple of one length betray a time limit.
        largest = np.argsort(leaps[:1_000_000])[-6:]
        limit = math.gcd(*steps[largest].tolist())
        if len(largest) == 6 and (leaps[largest] > 2).all() and limit >= 5:
            jumps |= (steps % limit == 0) & ~self.ends
        return jumps

    def refuse(self, jumps: Array) -> None:
        if jumps.any():
            more = f", and after {jumps.sum() - 1:,} more" * int(jumps.sum() > 1)
            raise UserError(
                f"the observations jump after {self.log.place(self.rows[jumps.argmax()])}{more}, "
                f"as at a reset that nothing flags; {_SETTLE}"
            )

    def _shifted(self, position: int, shift: int) -> UserError:
        return UserError(
            f"continuity breaks after {self.log.place(self.rows[position])}, but the episode's "
            f"end is flagged one row {'later' if shift < 0 else 'earlier'}; put each flag on its "
            "episode's last row, or set `jumps: ignore` if it is there"
        )


def _for_most_features(sizes: Array, usual: Array) -> Array:
    """For each row: the multiple of their usual size that most features reach, as at a reset."""
    if not (moving := usual > 0).any():
        return np.zeros(len(sizes))
    middle = (moving.sum() - 1) // 2
    return np.partition(sizes[:, moving] / usual[moving], middle, axis=1)[:, middle]


def _gaps(first: Array, second: Array) -> Array:
    """An empty cell is no evidence either way."""
    with np.errstate(over="ignore"):
        return np.fmax(np.abs(first - second), 0)


def _interleaved(count: int) -> UserError:
    return UserError(
        f"its rows are interleaved: each follows from the one {count} rows above it. Name the "
        f"column that tells them apart as the `episode` or the `stream`, or set `envs: {count}`; "
        "if the rows are right, set `jumps: ignore`"
    )
