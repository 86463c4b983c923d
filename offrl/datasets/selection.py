"""Some or all of the rows of one source or of several, read a part at a time."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError
from offrl.core.files import atomic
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
            buffer = buffer or Buffer.allocate(self.header, len(self.index), width)
            for name, column in buffer.columns.items():
                column[start : start + len(part)] = part.columns[name]
            start += len(part)
        assert buffer
        return buffer


class Mixed:
    """Sources of one problem, one after the other."""

    def __init__(self, sources: Sequence[Source]) -> None:
        specs = [source.header.spec for source in sources]
        # Without a simulator, each source's bounds are only the range of its own actions.
        plain = [
            s.model_copy(update={"action": s.action.model_copy(update={"low": None, "high": None})})
            for s in specs
        ]
        if any(spec != plain[0] for spec in plain):
            found = " and ".join(
                f"{s.env.id if s.env else 'no env'} ({s.observation}, {s.action})" for s in specs
            )
            raise UserError(f"only data of one problem can be mixed, and these are {found}")
        spec = specs[0]
        if not spec.action.discrete:
            low = tuple(np.min([s.action.low or () for s in specs], axis=0).tolist())
            high = tuple(np.max([s.action.high or () for s in specs], axis=0).tolist())
            action = spec.action.model_copy(update={"low": low, "high": high})
            spec = spec.model_copy(update={"action": action})
        self.sources = sources
        self.ends = np.concatenate([source.ends for source in sources])
        self.offsets = np.cumsum([0, *(len(source.ends) for source in sources)])
        states = [source[np.arange(1)].sim_state for source in sources]
        widths = {None if state is None else state.shape[1] for state in states}
        self.keeps_states = len(widths) == 1
        self.header = Header(
            spec=spec,
            provenance={"mixed": [source.header.provenance for source in sources]},
            cut_rows=tuple(
                int(offset + row)
                for source, offset in zip(sources, self.offsets, strict=False)
                for row in source.header.cut_rows
            ),
        )

    def __getitem__(self, rows: Array) -> Buffer:
        groups = np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))
        parts = [
            source[group - offset]
            for source, group, offset in zip(self.sources, groups, self.offsets, strict=False)
            if len(group)
        ]
        parts = parts if self.keeps_states else [replace(part, sim_state=None) for part in parts]
        return Buffer.concatenate(self.header, parts)
