"""What a caller hands to a policy, and gets back. A network would turn any fault into an action."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.spaces import Space, Spec
from offrl.datasets.features import action_codes, decode, encode_table, labelled
from offrl.simulators.exploration import Act


def act_on(given: Any, spec: Spec, act: Act) -> Any:
    """One observation or many, as a table or an array, to actions in the log's labels or units."""
    if _is_plain_row(given, spec):
        return act(given[None])[0]
    observations, is_single = observations_from(given, spec.observation)
    actions = labelled(allowed_actions(act, observations, spec), spec.action)
    if _is_table(given, spec.observation) and actions.ndim == 2:
        names = [feature.name for feature in spec.action.features]
        if len(names) == actions.shape[1] > 1:
            import pandas as pd

            frame = pd.DataFrame(
                actions, None if is_single else getattr(given, "index", None), names
            )
            return frame.iloc[0] if is_single else frame.infer_objects()
        actions = actions[:, 0] if actions.shape[1] == 1 else actions
    return actions[0] if is_single else actions


def _is_plain_row(given: Any, spec: Spec) -> bool:
    """The usual call in a control loop: finite numbers that need no translating."""
    return (
        type(given) is np.ndarray
        and given.dtype.kind == "f"
        and given.shape == (spec.observation.size,)
        and not (spec.observation.discrete or spec.action.labels or spec.allowed_by)
        and sum(map(abs, given.tolist())) < 3e38
    )


def allowed_actions(act: Act, observations: Array, spec: Spec) -> Array:
    actions = act(observations)
    if spec.allowed_by:
        allowed = spec.allowed(observations)
        if not allowed.any(1).all():
            raise UserError(f"row {allowed.any(1).argmin()} allows no action at all")
        if not (obeys := allowed[np.arange(len(actions)), actions - spec.action.start]).all():
            raise UserError(
                f"in row {obeys.argmin()}, the policy chose "
                f"{labelled(actions, spec.action)[obeys.argmin()]}, which is not allowed there; "
                "an agent's `act` should pass its scores through `self.masked`"
            )
    return actions


def observations_from(given: Any, space: Space) -> tuple[Array, bool]:
    """A sound batch, and whether it came as a single observation."""
    if not _is_table(given, space):
        return _from_array(given, space)
    columns = dict(given.items())
    first = next(
        (columns[f.name] for f in space.features if f.width == 1 and f.name in columns), None
    )
    is_single = getattr(given, "ndim", 0) == 1 or (first is not None and np.ndim(first) == 0)
    table = {name: [cell] for name, cell in columns.items()} if is_single else columns
    return checked_batch(encode_table(table, space), space, "observations")[0], is_single


def _is_table(given: Any, space: Space) -> bool:
    is_series = getattr(given, "ndim", 0) == 1 and hasattr(given, "items")
    has_names = (
        isinstance(given, Mapping)
        or hasattr(given, "columns")
        or (is_series and not space.discrete)
    )
    return bool(space.features) and has_names


def _from_array(given: Any, space: Space) -> tuple[Array, bool]:
    """It holds the encoded values, as a buffer does, or else the log's columns in their order."""
    features = space.features
    if (
        features
        and len(features) != space.size
        and not space.discrete
        and all(f.width == 1 for f in features)
    ):
        cells = given if isinstance(given, np.ndarray) else np.array(given, object)
        if cells.ndim in (1, 2) and cells.shape[-1] == len(features):
            columns = zip(features, np.atleast_2d(cells).T, strict=True)
            return encode_table({f.name: column for f, column in columns}, space), cells.ndim == 1
    return checked_batch(given, space, "observations")


def actions_from(given: Any, space: Space, rows: int) -> Array:
    if hasattr(given, "columns") and space.features:
        given = given[[feature.name for feature in space.features]]
    actions = action_codes(given, space)
    fits = actions.size == rows * (1 if space.discrete else space.size)
    shape = (rows,) if space.discrete else (rows, space.size)
    return checked_batch(actions.reshape(shape) if fits else actions, space, "actions")[0]


def translated(act: Callable[[Any], Any], spec: Spec) -> Act:
    """For encoded observations and actions, from a function of a log's own columns and labels."""

    def act_on_encoded(observations: Array) -> Array:
        given: Any = observations
        if spec.observation.features:
            import pandas as pd

            given = pd.DataFrame(decode(observations, spec.observation))
        actions = actions_from(act(given), spec.action, len(observations))
        if len(actions) != len(observations):
            raise UserError(f"it gave {len(actions)} actions for {len(observations)} observations")
        if spec.env and not spec.action.discrete:  # a simulator takes nothing beyond its bounds
            return actions.clip(*np.array([spec.action.low, spec.action.high], np.float32))
        return actions

    return act_on_encoded


def adapted(act: Act, own: Spec, other: Spec) -> Act:
    """A policy's encoded `act`, for data whose columns, categories or labels may be other ones."""
    seen, done = (own.observation, other.observation), (own.action, other.action)
    by_name = all(space.features for space in seen)
    if (
        (not by_name or seen[0] == seen[1])
        and done[0].labels == done[1].labels
        and str(own) == str(other)
    ):
        return act
    if (
        done[0].discrete != done[1].discrete
        or not (by_name or str(seen[0]) == str(seen[1]))
        or not (done[0].discrete or done[0].size == done[1].size)
    ):
        raise UserError(f"the policy is for {own}, and this problem is {other}")
    if not by_name:
        other = other.model_copy(
            update={"observation": other.observation.model_copy(update={"features": ()})}
        )
    return translated(lambda given: act_on(given, own, act), other)


def checked_batch(given: Any, space: Space, name: str) -> tuple[Array, bool]:
    """The values as a batch, and whether they came as a single one."""
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be numbers: {error}") from None
    shape = () if space.discrete else (space.size,)
    if is_single := values.shape == shape:
        values = values[None]
    if values.shape[1:] != shape or not values.ndim:
        wanted = ", ".join(["batch", *map(str, shape)])
        raise UserError(f"{name} must be [{wanted}], got {list(values.shape)}")
    if space.discrete:
        sound, problem = np.isin(values, np.arange(space.size) + space.start), f"not in {space}"
    else:
        sound, problem = np.isfinite(values), "not a finite float32"
    if not sound.all():
        place = tuple(np.argwhere(~sound)[0].tolist())
        raise UserError(f"{name}{list(place)} is {values[place]:g}, which is {problem}")
    return values.astype(np.int64) if space.discrete else values, is_single
