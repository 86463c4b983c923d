from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offrl.core.settings import Settings
from offrl.core.spaces import Space, Spec

Array = NDArray[Any]
OPTIONAL_COLUMNS = ("propensity", "dropped_reward")  # each with one float32 for each row


class Header(Settings):
    """What a buffer says about itself. It holds no clock time, so equal data has equal bytes."""

    spec: Spec
    provenance: dict[str, Any] = {}
    # A growing buffer shows more rows as training goes on, starting with this many.
    grows_from: int | None = None
    # The last rows of episodes that the log has only a part of, whose returns mean nothing.
    cut_rows: tuple[int, ...] = ()

    def visible_rows(self, rows: int, update: int, updates: int) -> int:
        """How many of the first rows exist at this update."""
        if self.grows_from is None:
            return rows
        return min(rows, max(self.grows_from, rows * update // updates, 1))


@dataclass(frozen=True, repr=False)
class Buffer:
    """Transitions in collection order, in the environment's own units."""

    header: Header
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    truncated: Array
    sim_state: Array | None = None
    propensity: Array | None = None  # the chance that the logger gave its discrete action
    # On an episode's last row: what a further row paid, which lacked its next observation.
    dropped_reward: Array | None = None

    @classmethod
    def allocate(
        cls, header: Header, rows: int, sim_state_size: int = 0, optional: Collection[str] = ()
    ) -> Self:
        def column(space: Space) -> Array:
            if space.discrete:
                return np.zeros(rows, np.int64)
            return np.zeros((rows, space.size), np.float32)

        return cls(
            header,
            observation=column(header.spec.observation),
            action=column(header.spec.action),
            reward=np.zeros(rows, np.float32),
            next_observation=column(header.spec.observation),
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
            sim_state=np.zeros((rows, sim_state_size)) if sim_state_size else None,
            **{name: np.zeros(rows, np.float32) for name in OPTIONAL_COLUMNS if name in optional},
        )

    @classmethod
    def concatenate(cls, header: Header, parts: Sequence[Buffer]) -> Self:
        names = [name for name in parts[0].columns if all(name in p.columns for p in parts)]
        return cls(header, **{c: np.concatenate([p.columns[c] for p in parts]) for c in names})

    def __repr__(self) -> str:
        spec, size = self.header.spec, f"{len(self):,} rows in {self.ends.sum():,} episodes"
        world = spec.env.id if spec.env else "no simulator"
        return f"<Buffer of {size}: {spec}, {world}>"

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.header, **{name: c[rows] for name, c in self.columns.items()})

    @property
    def columns(self) -> dict[str, Array]:
        return {name: c for name, c in vars(self).items() if isinstance(c, np.ndarray)}

    @property
    def ends(self) -> Array:
        return self.terminated | self.truncated

    def head(self, rows: int) -> Self:
        """The first rows. An episode that this cuts ends as truncated, and is marked as cut."""
        first = self[:rows]
        cut = [row for row in self.header.cut_rows if row < rows]
        if not (first.terminated[-1] or first.truncated[-1]):
            first = replace(first, truncated=np.append(first.truncated[:-1], True))
            cut.append(len(first) - 1)
        return replace(first, header=self.header.model_copy(update={"cut_rows": tuple(cut)}))

    def episode_starts(self) -> Array:
        return np.concatenate([[0], np.flatnonzero(self.ends[:-1]) + 1])

    def episode_returns(self) -> Array:
        """The undiscounted return of each whole episode."""
        returns = np.add.reduceat(self.reward, self.episode_starts(), dtype=np.float64)
        if self.dropped_reward is not None:
            returns += self.dropped_reward[self.ends]
        return returns[self.whole_episodes() & bool(self.header.spec.objective)]

    def whole_episodes(self) -> Array:
        """For each episode, whether the log has all of it."""
        return ~np.isin(np.flatnonzero(self.ends), self.header.cut_rows)


def action_distance(chosen: Array, logged: Array, space: Space) -> Array:
    """Root mean square difference in half action ranges, or 1 where discrete actions differ."""
    if space.discrete:
        return (chosen != logged).astype(np.float64)
    radius = (np.array(space.high) - np.array(space.low)) / 2
    return np.sqrt(np.square((chosen - logged) / np.where(radius, radius, 1)).mean(1))
