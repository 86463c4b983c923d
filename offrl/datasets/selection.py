"""Some or all of the rows of a source, read a part at a time."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError
from offrl.core.files import atomic
from offrl.core.memory import require_memory
from offrl.core.settings import derive_seed
from offrl.datasets.options import Selection
from offrl.datasets.parquet import ROW_GROUP, write_buffer
from offrl.simulators.restoring import NOT_RESTORABLE, first_mismatch
from offrl.simulators.simulator import Simulator

_FIRST_VISIBLE_ROWS = 1000  # of a growing buffer that no behavior's warm-up began
_CHECKED_ROWS = 300


class Source(Protocol):
    """A buffer, or a file that is read as its rows are asked for."""

    @property
    def header(self) -> Header: ...

    @property
    def ends(self) -> Array: ...

    def __getitem__(self, rows: Array) -> Buffer: ...


class Selected:
    """A random `fraction` of a source's episodes, then the first `rows` of those."""

    def __init__(
        self, source: Source, selection: Selection, provenance: Mapping[str, Any] = {}
    ) -> None:
        ends, header = source.ends, source.header
        index = np.arange(len(ends))
        if selection.fraction is not None:
            episodes = int(ends.sum())
            rng = np.random.default_rng(derive_seed("fraction", selection.seed))
            chosen, count = np.zeros(episodes, bool), max(1, round(selection.fraction * episodes))
            chosen[rng.choice(episodes, count, replace=False)] = True
            index = index[chosen[np.cumsum(ends) - ends]]
        if (rows := selection.rows) is not None and rows > len(index):
            raise UserError(f"rows is {rows:,}, but there are only {len(index):,}; lower it")
        self.source, self.index = source, index[:rows]
        require_memory(
            len(self.index) * header.spec.row_bytes, f"a buffer of {len(self.index):,} rows"
        )
        cut = np.isin(self.index, np.array(header.cut_rows, int), kind="table")
        cut[-1] |= not ends[self.index[-1]]
        provenance = dict(provenance) | selection.model_dump(
            include={"rows", "fraction"}, exclude_none=True
        )
        if header.spec.env and (mismatch := self._mismatch(Simulator(header.spec.env))):
            provenance[NOT_RESTORABLE] = mismatch
            logging.getLogger(__name__).warning(
                "values are measured from start states: %s", mismatch
            )
        warmup = header.grows_from or header.provenance.get("warmup", _FIRST_VISIBLE_ROWS)
        self.header = Header(
            spec=header.spec,
            provenance=header.provenance | provenance,
            grows_from=warmup if selection.growing else None,
            cut_rows=tuple(np.flatnonzero(cut).tolist()),
        )

    def _mismatch(self, simulator: Simulator) -> str | None:
        """Episodes' last rows are tried too, since versions of a simulator often differ there."""
        last = np.flatnonzero(self.source.ends[self.index])[: _CHECKED_ROWS // 10]
        spread = np.linspace(0, len(self.index) - 1, _CHECKED_ROWS).astype(int)
        rows = np.union1d(last, spread)
        return first_mismatch(simulator, self.source[self.index[rows]], rows)

    def parts(self, sim_state: bool = True) -> Iterator[Buffer]:
        for start in range(0, len(self.index), ROW_GROUP):
            part = self.source[self.index[start : start + ROW_GROUP]]
            part = part.head(len(part)) if start + ROW_GROUP >= len(self.index) else part
            yield part if sim_state else replace(part, sim_state=None)

    def save(self, path: Path, sim_state: bool = True) -> None:
        with atomic(path) as temporary:
            write_buffer(temporary, self.header, self.parts(sim_state))

    def load(self, sim_state: bool = True) -> Buffer:
        buffer, start = None, 0
        for part in self.parts(sim_state):
            width = 0 if part.sim_state is None else part.sim_state.shape[1]
            buffer = buffer or Buffer.allocate(self.header, len(self.index), width, part.columns)
            for name, column in buffer.columns.items():
                column[start : start + len(part)] = part.columns[name]
            start += len(part)
        assert buffer
        return buffer
