"""A log's transitions as a buffer's rows. Every value is checked on the way."""

import math
from typing import Any

import numpy as np

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError, refuse_all
from offrl.core.spaces import Space
from offrl.datasets.episodes import Transitions
from offrl.datasets.features import encode, labelled
from offrl.datasets.log import Log

_NOT_FINITE = "is empty, not a number, infinite or too large for float32"
_ROUNDING = 1e-5  # of the action range: an action this far outside is put on the bound


class RowReader:
    def __init__(self, log: Log, found: Transitions, header: Header) -> None:
        self.log, self.found, self.header, self.spec = log, found, header, header.spec
        self.faults: dict[str, str] = {}  # the first of each column

    def read(self, index: Array) -> Buffer:
        log, found, spec = self.log, self.found, self.spec
        rows, next_rows = found.rows[index], found.next_rows[index]
        objective = next((role for role in ("reward", "cost") if role in log.roles), None)
        if objective:
            self._finite(objective, rows, np.float32)
        buffer = Buffer(
            self.header,
            observation=self._observations("observation", rows),
            action=self._actions(rows),
            reward=log.rewards(rows),
            next_observation=self._next_observations(index, rows, next_rows),
            terminated=found.terminated[index],
            truncated=found.truncated[index],
            sim_state=self._finite("sim_state", rows, np.float64)
            if "sim_state" in log.roles
            else None,
            propensity=self._propensities(rows) if "propensity" in log.roles else None,
            dropped_reward=self._dropped_rewards(index, rows),
        )
        if spec.allowed_by and not self.faults:
            allowed = spec.allowed(buffer.observation)[
                np.arange(len(rows)), buffer.action - spec.action.start
            ]
            if not allowed.all():
                label = labelled(buffer.action, spec.action)[allowed.argmin()]
                log.refuse(
                    log.column_at("action"),
                    rows[allowed.argmin()],
                    f"{label} was not allowed there; check `columns.allowed`",
                )
        refuse_all(self.faults.values())
        return buffer

    def _dropped_rewards(self, index: Array, rows: Array) -> Array | None:
        if "dropped_reward" in self.log.roles:
            return self.log.read("dropped_reward", rows, np.float32)[:, 0]
        return None if self.found.dropped_reward is None else self.found.dropped_reward[index]

    def _next_observations(self, index: Array, rows: Array, next_rows: Array) -> Array:
        own = next_rows < 0
        if not own.any():
            return self._observations("observation", next_rows)
        sources = {"next_observation": own, "observation": ~own}
        ends = self.found.terminated[index] | self.found.truncated[index]
        if "final_observation" in self.log.roles:
            sources["final_observation"] = ends & ~np.isnan(
                self.log.read("final_observation", rows)
            ).all(1)
            sources["next_observation"] = own & ~sources["final_observation"]
        # What is allowed next stands in the next row, if the episode has one.
        following = self.found.rows[np.where(ends, index, index + 1)]
        values = np.empty(
            (len(rows), *self._shape), np.int64 if self.spec.observation.discrete else np.float32
        )
        for role, at in sources.items():
            if at.any():
                values[at] = self._observations(
                    role, np.where(own, rows, next_rows)[at], following[at]
                )
        return values

    @property
    def _shape(self) -> tuple[int, ...]:
        return () if self.spec.observation.discrete else (self.spec.observation.size,)

    def _observations(self, role: str, rows: Array, allowed_rows: Array | None = None) -> Array:
        log, space = self.log, self.spec.observation
        features, names = space.features, [name for name, _ in log.roles[role]]
        is_encoded = log.header or space.discrete or space.parts or self.spec.env
        if is_encoded or not features or (len(names) != len(log.roles["observation"])):
            values = self._finite(role, rows, np.float32)
            if space.parts and all(key for _, key in log.roles[role]):
                values = self._in_key_order(role, rows, values, space)
            elif values.shape[1] == len(space.parts) < space.size:  # a Tuple, as `str` writes it
                pieces = zip(values.T, space.parts, strict=True)
                flat = [
                    self._one_hot(names[0], rows, v[:, None], width) for v, (_, width) in pieces
                ]
                values = np.concatenate(flat, axis=1)
            return self._in_space(role, rows, values, space)
        columns = [log.column(name, rows, np.float32) for name in names]
        for name, feature, values in zip(names, features, columns, strict=False):
            self._note(
                name,
                rows,
                values,
                np.isinf(values) if feature.has_gaps else ~np.isfinite(values),
                _NOT_FINITE,
            )
        for feature in features[len(names) :]:
            at = rows if allowed_rows is None else allowed_rows
            values = log.column(feature.name, at, np.float32)
            if not feature.categories:
                values = np.where(
                    np.isnan(values) & np.isnan(log.read("action", at)[:, :1]), 1, values
                )  # a final row
                self._note(
                    feature.name,
                    at,
                    values,
                    (values != 0) & (values != 1),
                    "is neither true nor false",
                )
            columns.append(values)
        return encode(features, columns)

    def _actions(self, rows: Array) -> Array:
        log, space = self.log, self.spec.action
        values = self._finite("action", rows, np.float64)
        if not space.labels or log.header:
            with np.errstate(over="ignore"):
                return self._in_space("action", rows, values.astype(np.float32), space)
        # The labels are in the order of the values that the log holds for them.
        known = np.array(
            [[self._stored(i, part) for i, part in enumerate(label)] for label in space.labels]
        )
        if known.shape[1] == 1:
            return np.searchsorted(known[:, 0], values[:, 0]).clip(max=space.size - 1)
        return np.unique(np.concatenate([known, values]), axis=0, return_inverse=True)[1].ravel()[
            space.size :
        ]

    def _stored(self, position: int, label: Any) -> float:
        texts = self.log.labels.get(self.log.column_at("action", position))
        return [text.lower() for text in texts].index(str(label).lower()) if texts else label

    def _propensities(self, rows: Array) -> Array:
        values = self.log.read("propensity", rows, np.float32)
        problem = (
            "is no chance above 0 and up to 1; correct it, or set `columns: {propensity: null}`"
        )
        self._note_role("propensity", rows, values, ~((values > 0) & (values <= 1 + 1e-6)), problem)
        return values[:, 0].clip(max=1)

    def _finite(self, role: str, rows: Array, dtype: Any) -> Array:
        values = self.log.read(role, rows, dtype)
        self._note_role(
            role, rows, values, ~(np.abs(values) <= np.finfo(np.float32).max), _NOT_FINITE
        )
        return values

    def _in_space(self, role: str, rows: Array, values: Array, space: Space) -> Array:
        if values.shape[1] != (1 if space.discrete else space.size):
            raise UserError(
                f"column '{self.log.column_at(role)}': each {role} has {values.shape[1]} values, "
                f"which does not fit {space}; check the env and the columns"
            )
        if space.discrete:
            known = np.isin(values, np.arange(space.size) + space.start)
            self._note_role(role, rows, values, ~known, f"is not in {space}")
            return np.where(known, values, space.start)[:, 0].astype(np.int64)
        if space.low is None or space.high is None:
            return values
        low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
        inside = values.clip(low, high)
        outside = np.abs(values - inside) > _ROUNDING * (high - low)
        self._note_role(
            role, rows, values, outside, f"is outside the action bounds {low} to {high}"
        )
        return inside

    def _in_key_order(self, role: str, rows: Array, values: Array, space: Space) -> Array:
        """Flattens a Dict observation as Gymnasium does: in its keys' order, a Discrete one-hot."""
        parts = self.log.roles[role]
        edges = np.cumsum([math.prod(self.log.arrays[name].shape[1:]) for name, _ in parts])
        found = {
            key: (name, part)
            for (name, key), part in zip(parts, np.split(values, edges[:-1], axis=1), strict=True)
        }
        if found.keys() != {key for key, _ in space.parts}:
            wanted = ", ".join(key for key, _ in space.parts)
            raise UserError(f"its {role} has the keys {', '.join(found)}, and should have {wanted}")
        ordered = [self._one_hot(found[key][0], rows, found[key][1], n) for key, n in space.parts]
        return np.concatenate(ordered, axis=1)

    def _one_hot(self, column: str, rows: Array, part: Array, width: int) -> Array:
        """Only where one number stands for several values."""
        if not part.shape[1] == 1 < width:
            return part
        self._note(
            column, rows, part, ~np.isin(part, np.arange(width)), f"is not in Discrete({width})"
        )
        return (part == np.arange(width)).astype(np.float32)

    def _note_role(self, role: str, rows: Array, values: Array, wrong: Array, problem: str) -> None:
        for position in np.flatnonzero(wrong.any(0)) if wrong.any() else ():
            at = slice(position, position + 1)
            self._note(
                self.log.column_at(role, int(position)), rows, values[:, at], wrong[:, at], problem
            )

    def _note(self, column: str, rows: Array, values: Array, wrong: Array, problem: str) -> None:
        if wrong.any():
            row, position = np.argwhere(wrong)[0]
            fault = self.log.fault(column, rows[row], f"{values[row, position]:g} {problem}")
            self.faults.setdefault(column, fault)
