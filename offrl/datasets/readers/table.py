"""Any table's batches as a log. A batch at a time, so that memory never holds all of the text."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from offrl.core.errors import UserError, refuse_all, suggest
from offrl.core.memory import require_memory
from offrl.datasets.cells import CellError
from offrl.datasets.features import as_arrow
from offrl.datasets.log import GrowingArray, Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers.columns import Column, IdColumn, TimeColumn, ValueColumn, share_labels
from offrl.datasets.roles import OBSERVATIONS, find_roles, require_roles, used_names

LINE = "(line)"  # a text file's batches have this column too


class Table(NamedTuple):
    format: str
    names: list[str]
    batches: Callable[[list[str]], Iterator[pa.Table]]  # of these columns
    size: Callable[[list[str]], int] = lambda names: 0  # about how many numbers they hold
    decimal: Callable[[list[str]], str] = lambda names: "."
    separator: str = ","


def flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def read_table(table: Table, options: ImportOptions, need: Need) -> Log:
    roles = require_roles(table.names, options.columns)
    used, forced = used_names(roles), set()
    features = {
        name for role in (*OBSERVATIONS, "action", "allowed") for name, _ in roles.get(role, [])
    }
    for word in options.categories:
        found = {
            n for n, _ in find_roles(table.names, {"observation": word}).get("observation", [])
        }
        if not found or not found <= features:
            raise UserError(
                f"categories: '{word}' is no observation or action; {suggest(word, features)}"
            )
        forced |= found
    for role in OBSERVATIONS[1:]:
        pairs = zip(roles["observation"], roles.get(role, []), strict=False)
        forced |= {twin for (name, _), (twin, _) in pairs if name in forced}
    if not need.is_part:
        require_memory(4 * table.size(used), "it")
    ids = {name for role in ("episode", "stream") for name, _ in roles.get(role, [])}
    mark = options.decimal or table.decimal([name for name in used if name not in ids | forced])

    columns: dict[str, Column] = {}
    for role, parts in roles.items():
        names = [name for name, _ in parts]
        if role in ("episode", "stream"):
            columns[f"({role})"] = IdColumn(names)
        elif role in ("time", "step"):
            columns[f"({role})"] = TimeColumn(names, mark, options.day_first)
        else:
            for name in names:
                columns[name] = ValueColumn(name, role, mark, name in forced, need.is_part)
    log = Log(table.format, {}, roles, table.names, is_table=True, head=need.head)
    faults = _fill(log, columns, table.batches(used), need)
    for role in OBSERVATIONS[1:]:
        for (name, _), (twin, _) in zip(roles["observation"], roles.get(role, []), strict=False):
            share_labels(log, name, twin)
    refuse_all([*faults, *_unexplained_gaps(log)])
    return log


def _fill(
    log: Log, columns: dict[str, Column], batches: Iterator[pa.Table], need: Need
) -> list[str]:
    """Puts each column's array into the log, or else returns its first fault."""
    lines, rows = GrowingArray(), 0
    faults: list[tuple[Column, int, str]] = []
    for batch in batches:
        if LINE in batch.column_names:
            lines.append(batch[LINE].to_numpy().astype(np.uint32))
        for key, column in list(columns.items()) if len(batch) else ():
            try:
                column.add(*(as_arrow(batch[name]) for name in column.names))
            except CellError as error:
                faults.append((columns.pop(key), rows + error.row, str(error)))
        rows += len(batch)
        if need.head and rows > need.head:
            break
    if not rows:
        raise UserError("it has no rows")
    log.lines = lines.finish() if lines.rows else None
    for key in list(columns):
        column = columns.pop(key)
        try:
            column.finish(log, key)
        except CellError as error:
            faults.append((column, error.row, str(error)))
    pa.default_memory_pool().release_unused()
    return [log.fault(column.names[0], row, problem) for column, row, problem in faults]


def _unexplained_gaps(log: Log) -> Iterator[str]:
    """A row with neither an action nor a reward may hold an episode's last observation."""
    names = [name for role in ("action", "reward", "cost") for name, _ in log.roles.get(role, [])]
    gaps = {
        name: np.isnan(values.reshape(len(values), -1)).any(1)
        for name in names
        if (values := log.arrays.get(name)) is not None
    }
    blank = np.all(list(gaps.values()), axis=0)
    for name, empty in gaps.items():
        if len(rows := np.flatnonzero(empty & ~blank)):
            count = f", as in {len(rows) - 1:,} more rows" * (len(rows) > 1)
            yield log.fault(name, rows[0], f"is empty{count}; fill it in with what is meant")
