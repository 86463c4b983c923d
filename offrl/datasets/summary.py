"""What a buffer holds, and anything suspicious in it."""

from typing import Any, NotRequired, TypedDict

import numpy as np

from offrl.core.buffer import Array, Buffer, action_distance

_PART = 65_536
_BINS = 30


class DatasetSummary(TypedDict):
    rows: int
    episodes: int
    env: str | None
    observation: str
    action: str
    growing: bool
    endings: dict[str, int]
    episode_return: dict[str, float | None]
    action_spread: float
    provenance: dict[str, Any]
    warnings: list[str]
    md5: NotRequired[str]


def summarise(buffer: Buffer) -> DatasetSummary:
    spec, returns = buffer.header.spec, buffer.episode_returns()
    episodes, terminated = int(buffer.ends.sum()), int(buffer.terminated.sum())
    cut = len(buffer.header.cut_rows)
    return {
        "rows": len(buffer),
        "episodes": episodes,
        "env": spec.env.id if spec.env else None,
        "observation": str(spec.observation),
        "action": str(spec.action),
        "growing": buffer.header.grows_from is not None,
        "endings": {"terminated": terminated, "truncated": episodes - terminated - cut, "cut": cut},
        "episode_return": {
            name: float(getattr(returns, name)()) if len(returns) else None
            for name in ("mean", "std", "min", "max")
        },
        "action_spread": _action_spread(buffer),
        "provenance": buffer.header.provenance,
        "warnings": suspicions(buffer),
    }


def _action_spread(buffer: Buffer) -> float:
    """The mean distance between the actions of two unrelated rows."""
    first, second = buffer.action[np.random.default_rng(0).integers(len(buffer), size=(2, 2000))]
    return float(action_distance(first, second, buffer.header.spec.action).mean())


def action_coverage(buffer: Buffer) -> Array:
    """[dimensions, bins]: the share of rows in each part of the action range."""
    space = buffer.header.spec.action
    if space.discrete:
        return np.bincount(buffer.action - space.start, minlength=space.size)[None] / len(buffer)
    bounds = zip(space.low or (), space.high or (), strict=True)
    counts = [np.histogram(a, _BINS, b)[0] for a, b in zip(buffer.action.T, bounds, strict=True)]
    return np.array(counts) / len(buffer)


def suspicions(buffer: Buffer) -> list[str]:
    found = []
    if len(breaks := np.flatnonzero(breaks_in(buffer))):
        found.append(
            f"{len(breaks):,} breaks in continuity: inside an episode, next_observation is not "
            f"the next row's observation, first at row {breaks[0]}"
        )
    if not np.ptp(buffer.reward) and not buffer.terminated.any():
        found.append("every reward is the same and nothing terminates, so all policies are equal")
    for name in ("observation", "action"):
        if len(constant := np.flatnonzero(np.ptp(buffer.columns[name], axis=0) == 0)):
            found.append(f"{name} never changes in dimensions {constant.tolist()}")
    return found


def breaks_in(buffer: Buffer) -> Array:
    """For each row but the last: its episode goes on, but not from where the row ended."""
    breaks = ~buffer.ends[:-1]
    reached, begun = buffer.next_observation[:-1], buffer.observation[1:]
    for start in range(0, len(breaks), _PART):
        part = slice(start, start + _PART)
        breaks[part] &= ~same_observations(reached[part], begun[part])
    return breaks


def same_observations(first: Array, second: Array) -> Array:
    with np.errstate(invalid="ignore"):
        close = np.abs(first - second) <= 1e-5 * (1 + np.abs(second))
    return close.reshape(len(first), -1).all(1)
