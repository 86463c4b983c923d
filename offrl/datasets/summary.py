"""What a buffer holds, and anything suspicious in it."""

import json
from typing import Any, NotRequired, TypedDict

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.spaces import Feature
from offrl.datasets.features import action_labels

_PART = 65_536
_BINS = 30


class DatasetSummary(TypedDict):
    rows: int
    episodes: int
    env: str | None
    observation: str
    action: str
    growing: bool
    objective: str | None
    endings: dict[str, int]
    episode_return: dict[str, float | None]
    provenance: dict[str, Any]
    warnings: list[str]
    md5: NotRequired[str]


def summarise(buffer: Buffer) -> DatasetSummary:
    spec, returns = buffer.header.spec, buffer.episode_returns()
    episodes, terminated = int(buffer.ends.sum()), int(buffer.terminated.sum())
    cut = int((~buffer.whole_episodes() & ~buffer.terminated[buffer.ends]).sum())
    return {
        "rows": len(buffer),
        "episodes": episodes,
        "env": spec.env.id if spec.env else None,
        "observation": str(spec.observation),
        "action": str(spec.action),
        "growing": buffer.header.grows_from is not None,
        "objective": spec.objective,
        "endings": {"terminated": terminated, "truncated": episodes - terminated - cut, "cut": cut},
        "episode_return": {
            name: float(getattr(returns, name)()) if len(returns) else None
            for name in ("mean", "std", "min", "max")
        },
        "provenance": buffer.header.provenance,
        "warnings": suspicions(buffer),
    }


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
    if buffer.header.spec.objective and not np.ptp(buffer.reward) and not buffer.terminated.any():
        found.append("every reward is the same and nothing terminates, so all policies are equal")
    for name in ("observation", "action"):
        if len(constant := np.flatnonzero(np.ptp(buffer.columns[name], axis=0) == 0)):
            features = getattr(buffer.header.spec, name).features
            names = [feature.name for feature in features for _ in range(feature.size)]
            where = [names[i] for i in constant] if names else constant.tolist()
            found.append(f"{name} never changes in {', '.join(map(str, where))}")
    return found


def breaks_in(buffer: Buffer) -> Array:
    """For each row but the last: its episode goes on, but not from where the row ended."""
    breaks = ~buffer.ends[:-1]
    reached, begun = buffer.next_observation[:-1], buffer.observation[1:]
    for start in range(0, len(breaks), _PART):
        part = slice(start, start + _PART)
        close = np.isclose(reached[part], begun[part], rtol=1e-5, atol=0)
        breaks[part] &= ~close.reshape(len(close), -1).all(1)
    return breaks


def describe_features(buffer: Buffer) -> list[tuple[str, str, str]]:
    """Each feature's name, its values, and the share of rows in which it is missing."""
    space, found = buffer.header.spec.observation, []
    table, start = buffer.observation.reshape(len(buffer), -1), 0
    widths = space.parts or [(str(index), 1) for index in range(table.shape[1])]
    for feature in space.features or [Feature(name=name, width=width) for name, width in widths]:
        own, start = table[:, start : start + feature.size], start + feature.size
        gaps = own[:, -1] > 0 if feature.has_gaps else np.zeros(len(own), bool)
        if feature.categories:
            values = _shares(feature.categories, own.mean(0, dtype=np.float64))
        else:
            known = (
                own[:, : feature.width][~gaps]
                if gaps.any() and not gaps.all()
                else own[:, : feature.width]
            )
            values = f"true in {known.mean():.1%}" if feature.is_boolean else value_range(known)
        found.append((feature.name, values, f"{gaps.mean():.1%}"))
    return found


def describe_actions(buffer: Buffer) -> list[tuple[str, str]]:
    """How often each discrete action occurs, or each continuous dimension's range."""
    space = buffer.header.spec.action
    if space.discrete:
        counts = np.bincount(buffer.action - space.start, minlength=space.size)
        names = (" + ".join(map(str, label)) for label in action_labels(space))
        return [
            (name, f"{n:,} rows, {n / len(buffer):.1%}")
            for name, n in zip(names, counts, strict=True)
        ]
    columns = (
        [f.name for f in space.features] if len(space.features) == space.size else range(space.size)
    )
    return [
        (str(name), value_range(values))
        for name, values in zip(columns, buffer.action.T, strict=True)
    ]


def value_range(values: Array) -> str:
    return f"{values.min():,.6g} to {values.max():,.6g}"


def _shares(names: tuple[str, ...], shares: Array) -> str:
    commonest = np.argsort(-shares[: len(names)], kind="stable")[:6]
    listed = ", ".join(f"{names[index][:20]} {shares[index]:.0%}" for index in commonest)
    return listed + f" and {len(names) - 6} more" * (len(names) > 6)


def describe_provenance(provenance: dict[str, Any]) -> list[tuple[str, str]]:
    """How a source was read, with a line for each role."""

    def text(value: Any) -> str:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            more = f" and {len(value) - 12:,} more" * (len(value) > 12)
            return (", ".join(item or "(unnamed)" for item in value[:12]) or "none") + more
        return value if isinstance(value, str) else json.dumps(value)

    lines = []
    for key, value in provenance.items():
        parts = (
            {f"{role} column": names for role, names in value.items()}
            if key == "columns"
            else {key: value}
        )
        lines += [(name.replace("_", " "), text(part)) for name, part in parts.items()]
    return lines
