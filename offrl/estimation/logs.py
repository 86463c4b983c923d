"""A buffer as the estimators see it: its episodes, their horizon, and groups to hold out."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.simulators.simulator import Simulator

GROUPS = 20
_FEWEST_ROWS, _FEWEST_EPISODES = 500, 10
_MOST_STEPS = _MOST_STATES = 5000


class Figure(NamedTuple):
    """Both arrays hold the discounted value and then the return. NaN stands for none."""

    mean: Array
    error: Array  # the standard deviation of what it may be off by


NOTHING = Figure(*np.full((2, 2), np.nan))


class Logs:
    def __init__(self, buffer: Buffer, gamma: float, seed: int) -> None:
        self.buffer, self.spec, self.gamma, self.seed = buffer, buffer.header.spec, gamma, seed
        self.first_rows = buffer.episode_starts()
        self.episode = np.cumsum(buffer.ends) - buffer.ends
        self.step = np.arange(len(buffer)) - self.first_rows[self.episode]
        self.longest = int(self.step.max()) + 1
        timed_out = buffer.whole_episodes() & ~buffer.terminated[buffer.ends]
        # With no real end, the return is the reward per step, and any state is a start.
        self.is_unbroken = not (timed_out.any() or buffer.terminated.any())
        self.is_tabular = self.spec.observation.discrete and self.spec.action.discrete
        has_dropped_row = buffer.dropped_reward is not None
        # Rows that one more step followed, which is left out for want of its next observation.
        # Terminating ones never are, so hazards would come out too high without these.
        self.before_dropped = buffer.ends & ~buffer.terminated & has_dropped_row
        lengths = self.step[buffer.ends][timed_out] + 1 + has_dropped_row
        limit = int(lengths.max()) if len(lengths) else _stated_limit(buffer)
        self.time_limit = max(limit, self.longest) if limit and not self.is_unbroken else None

    @property
    def ends_soon(self) -> bool:
        return not self.time_limit and self.buffer.terminated.mean() > 0.01

    def units(self) -> dict[str, bool]:
        """What its returns are."""
        return {"is_cost": self.spec.objective == "cost", "is_unbroken": self.is_unbroken}

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(purpose, self.seed))

    @cached_property
    def group(self) -> Array:
        """For each row. A group has whole episodes, or one stretch of an unbroken run."""
        if self.is_unbroken and len(self.first_rows) < 2 * GROUPS:
            return np.arange(len(self.buffer)) * GROUPS // len(self.buffer)
        return self.rng("groups").permutation(len(self.first_rows))[self.episode] % GROUPS

    def folds(self, count: int) -> Array:
        """[count, rows]: whether the row is in that fold."""
        return self.group % count == np.arange(count)[:, None]

    def starts(self, most: int) -> Array:
        rows = np.arange(len(self.buffer)) if self.is_unbroken else self.first_rows
        return self.rng("starts").choice(rows, min(most, len(rows)), replace=False)

    @property
    def return_steps(self) -> int:
        """Episodes that only end by themselves are followed until nearly all must have."""
        return self.time_limit or min(
            max(1000, 0 if self.is_unbroken else self.longest), _MOST_STEPS
        )

    @property
    def horizon(self) -> int:
        """A time limit is no termination, so the value goes on until under 1% of it is left."""
        discounted = math.ceil(5 / (1 - self.gamma)) if self.gamma < 1 else 0
        return max(self.return_steps, min(discounted, _MOST_STEPS))

    def step_weights(self) -> Array:
        """[2, horizon]: what each step's reward counts towards the value, and the return."""
        steps = np.arange(self.horizon)
        counted = (steps < self.return_steps).astype(float)
        if self.is_unbroken:
            counted /= counted.sum()
        return np.stack([self.gamma**steps, counted])

    def shortfall(self) -> str | None:
        """Why nothing can be judged from it, if that is so."""
        rows, episodes = len(self.buffer), len(self.first_rows)
        if rows < _FEWEST_ROWS:
            return f"The log is too small: it has {rows} rows, and needs {_FEWEST_ROWS}."
        if episodes < _FEWEST_EPISODES and not self.is_unbroken:
            return (
                f"The log is too small: it has {episodes} episodes, and needs {_FEWEST_EPISODES}."
            )
        if self.spec.observation.discrete and self.spec.observation.size > _MOST_STATES:
            return f"The log has over {_MOST_STATES:,} discrete states; describe them by features."
        if not np.ptp(self.buffer.reward) and not self.buffer.terminated.any():
            return "Every row of the log has the same reward, so it shows no way to a better one."
        return None


def _stated_limit(buffer: Buffer) -> int | None:
    """No logged episode reaches it, but a better policy's may."""
    env, provenance = buffer.header.spec.env, buffer.header.provenance
    return provenance.get("time_limit") or (Simulator(env).time_limit if env else None)


def value_bounds(buffer: Buffer, gamma: float) -> tuple[float, float]:
    """What the logged rewards could add up to. One that is paid only at the end is paid once."""
    steps = 1 / (1 - gamma) if gamma < 1 else _MOST_STEPS
    on_the_way, at_the_end = (
        buffer.reward[rows] for rows in (~buffer.terminated, buffer.terminated)
    )
    return (
        float(steps * on_the_way.min(initial=0) + at_the_end.min(initial=0)),
        float(steps * on_the_way.max(initial=0) + at_the_end.max(initial=0)),
    )


def jackknife(left_out: Array) -> Array:
    """The standard error, from estimates that each left out one equal part of the data."""
    return np.sqrt((len(left_out) - 1) * left_out.var(0))
