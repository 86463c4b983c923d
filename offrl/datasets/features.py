"""Between a table's own columns and labels, and the vectors and codes that agents work with."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offrl.core.buffer import Array
from offrl.core.errors import UserError, refuse_all, suggest
from offrl.core.spaces import Feature, Label, Space
from offrl.datasets.cells import CellError, as_labels, label_key, to_numbers

_READ_AS_GAPS = {"na", "n/a", "none", "null", "nan"}  # by pandas


def encode(features: Sequence[Feature], columns: Sequence[Array]) -> Array:
    """Each column is [rows, width], with categories as their positions and gaps as NaN."""
    encoded, start = np.empty((len(columns[0]), sum(f.size for f in features)), np.float32), 0
    for feature, values in zip(features, columns, strict=True):
        own, start = encoded[:, start : start + feature.size], start + feature.size
        if feature.has_gaps:
            own[:, -1], own = np.isnan(values[:, 0]), own[:, :-1]
        if feature.categories:
            own[:] = values == np.arange(len(feature.categories))
        else:
            own[:] = (
                np.where(np.isnan(values), feature.fill, values) if feature.has_gaps else values
            )
    return encoded


def decode(observations: Array, space: Space) -> dict[str, Any]:
    """The table's columns again."""
    if space.discrete:
        return {space.features[0].name: observations}
    columns: dict[str, Any] = {}
    edges = np.cumsum([feature.size for feature in space.features])[:-1]
    for feature, own in zip(space.features, np.split(observations, edges, axis=1), strict=True):
        if feature.categories:
            values = np.array([*feature.categories, None], object)[own.argmax(1)]
        elif feature.width > 1:
            values = list(own)
        elif feature.has_gaps:
            values = np.where(own[:, 1] > 0.5, np.nan, own[:, 0].astype(np.float64))
        else:
            values = own[:, 0] > 0.5 if feature.is_boolean else own[:, 0].astype(np.float64)
        columns[feature.name] = values
    return columns


def encode_table(
    table: Mapping[Any, Any], space: Space, mark: str = ".", first_row: int = 0
) -> Array:
    """Observations from columns by name, in any order. Others are ignored."""
    names = {label_key(name): name for name in table} | {name: name for name in table}
    columns, faults = [], []
    for feature in space.features:
        name = names.get(feature.name, names.get(label_key(feature.name)))
        if name is None:
            faults.append(f"the column '{feature.name}' is missing, and the policy needs it")
            continue
        try:
            columns.append(_values(feature, table[name], mark))
        except CellError as error:
            faults.append(f"column '{name}', row {first_row + error.row}: {error}")
    refuse_all(faults)
    if len({len(column) for column in columns}) > 1:
        raise UserError("the columns differ in length")
    return columns[0][:, 0] if space.discrete else encode(space.features, columns)


def as_arrow(cells: Any) -> pa.Array:
    try:
        column = (
            cells
            if isinstance(cells, pa.Array | pa.ChunkedArray)
            else pa.array(cells, from_pandas=True)
        )
    except pa.ArrowInvalid, pa.ArrowTypeError:  # of mixed types
        column = pa.array([None if c is None or c != c else str(c) for c in cells], pa.string())
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _values(feature: Feature, cells: Any, mark: str) -> Array:
    if feature.categories:
        values = _positions(feature, as_arrow(cells))
    elif isinstance(getattr(cells, "dtype", None), np.dtype) and cells.dtype.kind in "biuf":
        values = np.asarray(cells, np.float64)
    else:
        values = to_numbers(as_arrow(cells), np.float64, mark, None)
    values = values.reshape(len(values), -1) if len(values) else np.zeros((0, feature.width))
    if values.shape[1] != feature.width:
        raise CellError(0, f"has {values.shape[1]} values, and should have {feature.width}")
    if (too_large := np.abs(values) > np.finfo(np.float32).max).any():
        raise CellError(too_large.any(1).argmax(), "is infinite or too large for float32")
    if not feature.has_gaps and (gaps := np.isnan(values).any(1)).any():
        raise CellError(gaps.argmax(), "is empty, and never was in the training data; fill it in")
    return values


def _positions(feature: Feature, column: pa.Array) -> Array:
    cells = as_labels(column).dictionary_encode()
    known = {label_key(category): float(i) for i, category in enumerate(feature.categories)}
    indices, found = cells.indices.fill_null(-1).to_numpy(), []
    for index, label in enumerate(cells.dictionary.to_pylist()):
        if label_key(label) not in known and label_key(label) not in _READ_AS_GAPS:
            problem = f"{label[:40]!r} was never seen in the training data"
            raise CellError(
                (indices == index).argmax(), f"{problem}; {suggest(label, feature.categories)}"
            )
        found.append(known.get(label_key(label), np.nan))
    # A category such as NA has become a gap by the time that pandas has read it.
    lost = [] if feature.has_gaps else [known[key] for key in known.keys() & _READ_AS_GAPS]
    return np.array([*found, lost[0] if len(lost) == 1 else np.nan])[indices]


def action_labels(space: Space) -> list[tuple[Label, ...]]:
    return list(space.labels) or [(space.start + code,) for code in range(space.size)]


def labelled(actions: Array, space: Space) -> Array:
    """Discrete actions as the log has them: [rows], or [rows, columns] for several."""
    if not space.labels:
        return actions
    kinds = {type(label) for labels in space.labels for label in labels}
    table = np.array(space.labels, object if str in kinds or len(kinds) > 1 else None)
    return (table[:, 0] if table.shape[1] == 1 else table)[actions]


def action_codes(actions: Any, space: Space) -> Array:
    """The reverse. Actions whose labels are not numbers may also come as their codes."""
    actions = np.asarray(actions)
    if not space.discrete or (not space.labels and actions.dtype.kind in "biuf"):
        return actions
    labels = action_labels(space)
    if (
        actions.dtype.kind in "iu"
        and actions.ndim <= 1
        and (len(labels[0]) > 1 or isinstance(labels[0][0], str))
    ):
        return actions
    known = {tuple(map(label_key, label)): space.start + i for i, label in enumerate(labels)}

    @functools.cache
    def code_of(*label: object) -> int:
        if (key := tuple(map(label_key, label))) not in known:
            text, *choices = (" + ".join(map(str, parts)) for parts in (label, *labels))
            raise UserError(
                f"the action '{text}' never occurs in the data; {suggest(text, choices)}"
            )
        return known[key]

    columns = actions.reshape(-1, len(labels[0])).T.tolist()
    return np.fromiter(map(code_of, *columns, strict=True), np.int64)
