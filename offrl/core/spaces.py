from typing import Any

from offrl.core.settings import Settings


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

    def __str__(self) -> str:
        return f"{self.observation} → {self.action}"

    @property
    def pair_size(self) -> int:
        """The width of an observation and a continuous action, side by side."""
        return self.observation.size + self.action.size

    @property
    def row_bytes(self) -> int:
        """The memory for one transition, without a simulator state."""
        seen, done = (8 if s.discrete else 4 * s.size for s in (self.observation, self.action))
        return 2 * seen + done + 6
