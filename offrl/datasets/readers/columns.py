"""A table's columns, gathered a batch at a time: values, episode ids and times."""

import contextlib
import re
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offrl.core.buffer import Array
from offrl.datasets import dates
from offrl.datasets.cells import (
    CellError,
    as_labels,
    is_text,
    label_key,
    share_of_numbers,
    to_numbers,
)
from offrl.datasets.log import GrowingArray, Log
from offrl.datasets.roles import OBSERVATIONS, natural_order

MOST_LABELS = 1000
_SAMPLE = 2000
_AS_CATEGORY = "; correct it, or if the column holds labels, set `categories: [{}]`"


class Column(Protocol):
    names: list[str]

    def add(self, *cells: pa.Array) -> None: ...

    def finish(self, log: Log, key: str) -> None: ...


class _Text:
    def __init__(self) -> None:
        self.indices, self.size = GrowingArray(), 0
        self.dictionaries: list[pa.Array] = []

    def add(self, cells: pa.Array) -> None:
        encoded = cells.dictionary_encode(null_encoding="encode")
        self.indices.append(encoded.indices.to_numpy() + np.int32(self.size))
        self.dictionaries.append(as_labels(encoded.dictionary))
        self.size += len(encoded.dictionary)

    def finish(self) -> tuple[pa.Array, Array]:
        """The distinct cells in the order in which they appear, and each row's place among them."""
        merged = pa.concat_arrays(self.dictionaries).dictionary_encode(null_encoding="encode")
        return merged.dictionary, merged.indices.to_numpy()[self.indices.finish()]


class ValueColumn:
    """Numbers, flags or labels. The first batch tells numbers from the rest."""

    def __init__(self, name: str, role: str, mark: str, is_category: bool, on_disk: bool) -> None:
        self.names, self.role, self.mark, self.is_category = [name], role, mark, is_category
        self.may_be_text = role in (*OBSERVATIONS, "action", "allowed")
        self.dtype = np.float64 if role in ("action", "sim_state") else np.float32
        self.numbers = GrowingArray(on_disk)
        self.text: _Text | None = None

    def add(self, *cells: pa.Array) -> None:
        (column,) = cells
        if not (self.text or self.numbers.rows) and not self._holds_numbers(column):
            self.text = _Text()
        if self.text:
            self.text.add(column)
        else:
            self.numbers.append(self._numbers(column))

    def _holds_numbers(self, column: pa.Array) -> bool:
        if is_text(column) and not self.is_category:
            return share_of_numbers(as_labels(column[:_SAMPLE])) > 0.5
        return not (self.is_category or column.type in (pa.bool_(), pa.null()))

    def _numbers(self, column: pa.Array) -> Array:
        shape = self.numbers.empty.shape[1:] if self.numbers.rows else None
        try:
            return to_numbers(column, self.dtype, self.mark, shape)
        except CellError as error:
            is_word = self.may_be_text and str(error).endswith("is not a number")
            raise CellError(
                error.row, f"{error}{_AS_CATEGORY.format(*self.names) * is_word}"
            ) from None

    def finish(self, log: Log, key: str) -> None:
        if not self.text:
            log.arrays[key] = self.numbers.finish()
            return
        cells, indices = self.text.finish()
        counts = np.bincount(indices, minlength=len(cells))
        are_numbers = not self.may_be_text or share_of_numbers(cells, counts) > 0.5
        if not self.is_category and (are_numbers or self.role != "action"):
            try:
                log.arrays[key] = self._numbers(cells)[indices]
                log.booleans |= set() if are_numbers else {key}
                return
            except CellError as error:
                if are_numbers:
                    raise CellError((indices == error.row).argmax(), str(error)) from None
        log.labels[key], positions = self._labels(cells.to_pylist(), counts)
        log.arrays[key] = positions[indices]

    def _labels(self, cells: list[str | None], counts: Array) -> tuple[list[str], Array]:
        """In order, each in its commonest spelling; and each cell's position among them."""
        ranked = sorted((count, cell) for count, cell in zip(counts, cells, strict=True) if cell)
        if len(ranked) > 100 * MOST_LABELS:
            ranked = ranked[: 100 * MOST_LABELS]  # it will be refused, and need not take long
        spelling = {label_key(cell): cell for _, cell in ranked}
        like_ids = len(spelling) > max(100, counts.sum() / 2) and not self.is_category
        if len(spelling) > MOST_LABELS or like_ids:
            raise CellError(
                0,
                f"has {len(cells):,} different texts, too many for categories; leave it out, or "
                "group them",
            )
        if not self.is_category and all(re.match(r"\d+[./-]\d+[./-]\d+", key) for key in spelling):
            raise CellError(0, "holds dates; name it as the `time`, or derive numbers from it")
        position = {key: index for index, key in enumerate(sorted(spelling, key=natural_order))}
        found = [position[label_key(cell)] if cell else np.nan for cell in cells]
        return [spelling[key] for key in position], np.array(found, np.float32)


def share_labels(log: Log, name: str, twin: str) -> None:
    """Gives an observation's column and the next observation's the same labels."""
    if name in log.labels and twin in log.labels:
        spelling = {label_key(label): label for label in (*log.labels[twin], *log.labels[name])}
        keys = sorted(spelling, key=natural_order)
        for column in (name, twin):
            places = [keys.index(label_key(label)) for label in log.labels[column]]
            moved = np.array([*places, np.nan], np.float32)
            log.arrays[column] = moved[np.nan_to_num(log.arrays[column], nan=-1).astype(int)]
            log.labels[column] = [spelling[key] for key in keys]


def _joined(cells: tuple[pa.Array, ...]) -> pa.Array:
    return cells[0] if len(cells) == 1 else pc.binary_join_element_wise(*map(as_labels, cells), " ")


class IdColumn:
    """Whole numbers keep their order. Other ids take that of their first rows or, in a table that
    has times, that of the alphabet, so that the order of its rows makes no difference."""

    def __init__(self, names: list[str]) -> None:
        self.names, self.text = names, _Text()

    def add(self, *cells: pa.Array) -> None:
        self.text.add(_joined(cells))

    def finish(self, log: Log, key: str) -> None:
        ids, indices = self.text.finish()
        if ids.null_count:
            empty = pc.index(ids.is_null(), True).as_py()
            raise CellError((indices == empty).argmax(), "is empty; fill it in on every row")
        order = ids if "time" in log.roles else pa.array(np.arange(len(ids)))
        with contextlib.suppress(pa.ArrowInvalid):
            order = pc.replace_substring_regex(ids, r"[.,]0*$", "").cast(pa.int64())
        ranks = pc.rank(order, tiebreaker="dense").to_numpy().astype(np.int32)
        log.assign(key.strip("()"), ranks[indices], _free_name(log, self.names))


class TimeColumn:
    """Numbers or dates. Where day and month could be swapped, both readings are kept to the end."""

    def __init__(self, names: list[str], mark: str, day_first: bool | None) -> None:
        self.names, self.mark, self.day_first = names, mark, day_first
        self.readings: dict[bool, GrowingArray] = {}
        self.has_dates, self.example = False, None

    def add(self, *cells: pa.Array) -> None:
        column = _joined(cells)
        if not self.readings:
            self._begin(column)
        for day_first, reading in list(self.readings.items()):
            if self.has_dates:
                values = dates.to_seconds(column, day_first)
            else:
                values = to_numbers(column, np.float64, self.mark, ()).ravel()
            if (is_wrong := np.isnan(values) & self.has_dates).any():
                is_wrong &= as_labels(column).is_valid().to_numpy(zero_copy_only=False)
            if is_wrong.any() and len(self.readings) == 1:
                cell = str(column[int(is_wrong.argmax())])[:40]
                raise CellError(
                    is_wrong.argmax(), f"{cell!r} is no date like the others; correct it"
                )
            if is_wrong.any():
                del self.readings[day_first]
            else:
                reading.append(values)

    def _begin(self, column: pa.Array) -> None:
        self.has_dates, orders = pa.types.is_temporal(column.type), [self.day_first is not False]
        if is_text(column):
            sample = as_labels(column[:_SAMPLE])
            dotted = pc.any(pc.match_substring_regex(sample, r"^\d+\.\d\d?\.\d")).as_py()
            self.has_dates, self.example = (
                dotted or share_of_numbers(sample) < 0.5,
                sample[0].as_py(),
            )
            if self.day_first is None and dates.could_swap_day_and_month(sample):
                orders = [True, False]
        self.readings = {day_first: GrowingArray() for day_first in orders}

    def finish(self, log: Log, key: str) -> None:
        values, *others = (reading.finish() for reading in self.readings.values())
        if others and not np.array_equal(values, others[0], equal_nan=True):
            raise CellError(
                0,
                f"in {self.example!r}, day and month could be either way round; set `day_first` "
                "to true or false",
            )
        if not self.has_dates and (seconds := dates.from_compact(values)) is not None:
            values, self.has_dates = seconds, True
        role = key.strip("()")
        if self.has_dates and "time" not in log.roles:  # a step column of dates is a time
            role = "time"
            del log.roles["step"]
        log.has_dates |= self.has_dates
        log.assign(role, values, _free_name(log, self.names))


def _free_name(log: Log, names: list[str]) -> str:
    """A column may be a feature too, as a step count often is, and then has two arrays."""
    uses = sum(name == names[0] for parts in log.roles.values() for name, _ in parts)
    return " + ".join(names) + " " * (uses > 1)
