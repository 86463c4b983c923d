from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from offrl.core.settings import Settings

Label = str | bool | int | float


class Feature(Settings):
    """A column of a table, and how it becomes numbers."""

    name: str
    width: int = 1  # of a column of lists
    is_boolean: bool = False
    categories: tuple[str, ...] = ()  # each gets a 0-or-1 value of its own
    # Some cells were empty. One more value says whether a cell is, and `fill` stands in for it.
    has_gaps: bool = False
    fill: float = 0.0

    @property
    def size(self) -> int:
        return (len(self.categories) or self.width) + self.has_gaps


class Space(Settings):
    """A flat vector of `size` floats or, when `discrete`, an integer in [start, start + size)."""

    size: int
    discrete: bool = False
    start: int = 0
    # Bounds per dimension, for continuous actions only.
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    # A flattened Dict space's keys ("outer/inner" when nested) and widths, in order.
    parts: tuple[tuple[str, int], ...] = ()
    # The table's columns, if it came from one.
    features: tuple[Feature, ...] = ()
    # What each discrete action is in those columns, unless it is simply its own number.
    labels: tuple[tuple[Label, ...], ...] = ()

    def __str__(self) -> str:
        return f"Discrete({self.size})" if self.discrete else f"Box({self.size})"


class EnvSpec(Settings):
    """The arguments of `gymnasium.make`."""

    id: str
    kwargs: dict[str, Any] = {}


class Spec(Settings):
    """A problem: its spaces, and its simulator if it has one."""

    observation: Space
    action: Space
    env: EnvSpec | None = None
    # A cost is stored as a negative reward. Demonstrations have neither, and rewards of 0.
    objective: Literal["reward", "cost"] | None = "reward"
    # For each discrete action: the observation's values of which one must be 1 for the action to be
    # allowed, or None if it always is.
    allowed_by: tuple[tuple[int, ...] | None, ...] = ()

    def __str__(self) -> str:
        return f"{self.observation} → {self.action}"

    def permissions(self) -> NDArray[np.float32]:
        """[observation size + 1, actions]: allowed where (observation, 1) @ this > 0."""
        matrix = np.zeros((self.observation.size + 1, self.action.size), np.float32)
        for action in range(self.action.size):
            places = self.allowed_by[action] if self.allowed_by else None
            matrix[-1 if places is None else list(places), action] = 1
        return matrix

    def allowed(self, observations: NDArray[Any]) -> NDArray[np.bool_]:
        """[rows, actions]"""
        matrix, space = self.permissions(), self.observation
        found = matrix[observations - space.start] if space.discrete else observations @ matrix[:-1]
        return found + matrix[-1] > 0.5

    @property
    def pair_size(self) -> int:
        """The width of an observation and a continuous action, side by side."""
        return self.observation.size + self.action.size

    @property
    def row_bytes(self) -> int:
        """The memory for one transition, without a simulator state."""
        seen, done = (8 if s.discrete else 4 * s.size for s in (self.observation, self.action))
        return 2 * seen + done + 6
