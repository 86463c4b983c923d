"""A log's shapes and, without a simulator, its spaces: those stated, or else its data's."""

import math
import statistics
from collections.abc import Iterable, Iterator

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.core.spaces import Feature, Label, Space, Spec
from offrl.datasets.allowed import with_allowed
from offrl.datasets.episodes import Transitions
from offrl.datasets.log import Log, Need, windows
from offrl.datasets.options import ImportOptions
from offrl.datasets.roles import VECTORS, used_names
from offrl.simulators.simulator import is_image

_INDEX_BYTES = 40  # for each row of a source, to find its episodes
_MOST_DISCRETE_VALUES = 1000


def check_shapes(log: Log, need: Need) -> None:
    """From the arrays' headers alone, before any of them is read."""
    if not len(log):
        raise UserError("it has no rows")
    size, usual = 0, statistics.mode(len(log.arrays[name]) for name in used_names(log.roles))
    for role, parts in log.roles.items():
        for name, _ in parts:
            array = log.arrays[name]
            if array.dtype.kind not in "biuf":
                raise UserError(f"column '{name}' holds {array.dtype}, not numbers or flags")
            if len(array) != usual:
                raise UserError(
                    f"column '{name}' has {len(array):,} rows, and the others {usual:,}"
                )
            if is_image(array.shape[1:], array.dtype):
                raise UserError(
                    f"column '{name}' holds images {array.shape[1:]}, which are not supported"
                )
        if role not in VECTORS and log.width(role) != 1:
            shape = (len(log), log.width(role))
            raise UserError(
                f"column '{parts[0][0]}' is shaped {shape}; a {role} is one value a row"
            )
        size += 4 * len(log) * log.width(role)
    require_memory(_INDEX_BYTES * len(log) if need.is_part else size, "it")
    if "next_observation" in log.roles and log.width("next_observation") != log.width(
        "observation"
    ):
        widths = log.width("observation"), log.width("next_observation")
        raise UserError("observations have {} values, and next observations {}".format(*widths))


def infer_spec(log: Log, found: Transitions, options: ImportOptions) -> Spec:
    action = _action_space(log, found.rows, options)
    if not action.discrete:
        for role in {"propensity", "allowed"} & log.roles.keys():
            if role in options.columns:
                raise UserError(
                    f"columns.{role}: it needs discrete actions, and these are {action}"
                )
            del log.roles[role]
    observation = _observation_space(log, found, options)
    spec = Spec(observation=observation, action=action)
    return with_allowed(spec, log, found.rows, options) if "allowed" in log.roles else spec


def describe_column(log: Log, name: str, *others: tuple[str, Array], rows: Array) -> Feature:
    """`others` are further columns of the same feature, each with the rows at which it counts."""
    width, has_gaps, total, count = math.prod(log.arrays[name].shape[1:]), False, 0.0, 0
    for column, at in ((name, rows), *others) if width == 1 and log.is_table else ():
        for values in (log.column(column, window) for window in windows(at)):
            known = np.isfinite(values)
            has_gaps |= bool(np.isnan(values).any())
            total, count = total + values[known].sum(), count + int(known.sum())
    if has_gaps and not count:
        raise UserError(f"column '{name}' is empty in every row; leave it out")
    categories = tuple(log.labels.get(name, ()))
    fill = float(np.float32(total / count)) if has_gaps and not categories else 0.0
    return Feature(
        name=name,
        width=width,
        is_boolean=name in log.booleans,
        categories=categories,
        has_gaps=has_gaps,
        fill=fill,
    )


def _observation_space(log: Log, found: Transitions, options: ImportOptions) -> Space:
    if log.observation and not options.discrete_observations:
        return log.observation
    parts, features = log.roles["observation"], []
    is_used, twins = np.zeros(len(log), bool), log.roles.get("next_observation", [])
    is_used[found.rows] = is_used[found.next_rows[found.next_rows >= 0]] = True
    rows = np.flatnonzero(is_used)
    for index, (name, _) in enumerate(parts if log.is_table else ()):
        twin = (
            [(twins[index][0], found.rows[found.next_rows < 0])] if len(twins) == len(parts) else []
        )
        features.append(describe_column(log, name, *twin, rows=rows))
    if options.discrete_observations:
        return Space(size=options.discrete_observations, discrete=True, features=tuple(features))
    size = sum(feature.size for feature in features) or log.width("observation")
    if size == 1 and not parts[0][1]:
        roles = [role for role in ("observation", "next_observation") if role in log.roles]
        values = _distinct(
            w
            for role in roles
            for w in _windows(log, role, rows if role == "observation" else found.rows)
        )
        if values is not None and not (values % 1).any() and np.ptp(values) < _MOST_DISCRETE_VALUES:
            start = int(values.min())
            return Space(
                size=int(values.max()) - start + 1,
                discrete=True,
                start=start,
                features=tuple(features),
            )
    widths = tuple((key, math.prod(log.arrays[name].shape[1:])) for name, key in parts)
    is_dict = all(key for _, key in parts) and size == log.width("observation")
    return Space(size=size, parts=widths if is_dict else (), features=tuple(features))


def _action_space(log: Log, rows: Array, options: ImportOptions) -> Space:
    names, wanted = [name for name, _ in log.roles["action"]], options.discrete_actions
    bounded = options.action_low is not None or options.action_high is not None
    has_labels = any(name in log.labels for name in names)
    if (bounded and (wanted or has_labels)) or (
        has_labels and wanted is not None and wanted is not True
    ):
        key = "action_low or action_high" if bounded else "discrete_actions"
        raise UserError(
            f"{key}: it does not fit actions that are {'labels' if has_labels else 'discrete'}; "
            "remove it"
        )
    if log.action and not bounded and wanted is None:
        return log.action
    widths = [math.prod(log.arrays[name].shape[1:]) for name in names]
    features = tuple(
        Feature(name=n, width=w) for n, w in zip(names, widths, strict=True) if log.is_table
    )
    if not isinstance(wanted, bool | None):
        return Space(size=wanted, discrete=True, features=features)
    is_vector = max(widths) > 1 and any(log.arrays[name].dtype.kind == "f" for name in names)
    if (
        wanted
        or has_labels
        or not (bounded or wanted is False or log.continuous_actions or is_vector)
    ):
        values = _distinct(_windows(log, "action", rows))
        if values is None and (wanted or has_labels):
            raise UserError(
                f"its actions take over {_MOST_DISCRETE_VALUES:,} different values, too many to "
                "be discrete; group them, or name fewer columns"
            )
        if values is not None and (wanted or has_labels or _look_discrete(values)):
            return _discrete_actions(log, values, features)
    size = log.width("action")
    ranges = [(np.fmin.reduce(w), np.fmax.reduce(w)) for w in _windows(log, "action", rows)]
    found = np.fmin.reduce([r[0] for r in ranges]), np.fmax.reduce([r[1] for r in ranges])
    bounds = []
    for key, seen in zip(("action_low", "action_high"), found, strict=True):
        given = getattr(options, key)
        if given is not None and len(given) not in (1, size):
            raise UserError(f"{key} has {len(given)} values, and the actions have {size}")
        with np.errstate(over="ignore"):
            bound = np.broadcast_to(np.float32(seen if given is None else given), size)
        bounds.append(tuple(np.nan_to_num(bound).tolist()))
    return Space(size=size, low=bounds[0], high=bounds[1], features=features)


def _look_discrete(values: Array) -> bool:
    """Whole numbers, unless there are so many and so far apart that they are amounts."""
    few = max(len(np.unique(column)) for column in values.T) <= 100
    return not (values % 1).any() and (
        few or (values.shape[1] == 1 and np.ptp(values) < _MOST_DISCRETE_VALUES)
    )


def _discrete_actions(log: Log, values: Array, features: tuple[Feature, ...]) -> Space:
    """Only those that occur: an agent knows nothing of a price that was never tried."""
    texts = [
        log.labels.get(log.column_at("action", position)) for position in range(values.shape[1])
    ]
    if texts == [None] and not (values % 1).any() and np.ptp(values) == len(values) - 1:
        return Space(size=len(values), discrete=True, start=int(values.min()), features=features)

    def label(value: float, text: list[str] | None, column: Array) -> Label:
        if text:
            is_boolean = set(map(str.lower, text)) <= {"true", "false"}
            return text[int(value)].lower() == "true" if is_boolean else text[int(value)]
        return float(value) if (column % 1).any() else int(value)

    labels = tuple(tuple(map(label, row, texts, values.T, strict=True)) for row in values)
    return Space(size=len(values), discrete=True, features=features, labels=labels)


def _distinct(parts: Iterable[Array]) -> Array | None:
    """The different rows, in order, or None if there are too many."""
    found = None
    for part in parts:
        part = part[np.isfinite(part).all(1)]
        part = part if found is None else np.concatenate([found, part])
        found = np.unique(part[:, 0])[:, None] if part.shape[1] == 1 else np.unique(part, axis=0)
        if len(found) > _MOST_DISCRETE_VALUES:
            return None
    return found if found is not None and len(found) else None


def _windows(log: Log, role: str, rows: Array) -> Iterator[Array]:
    return (log.read(role, window) for window in windows(rows))
