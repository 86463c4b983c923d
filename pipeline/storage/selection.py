"""Writing some or all of a source's rows as a buffer, a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pipeline.core.buffer import Array, Buffer, Header
from pipeline.core.errors import UserError
from pipeline.core.files import atomic
from pipeline.core.settings import derive_seed
from pipeline.storage.buffers import ROW_GROUP, write_buffer


class Source(Protocol):
    """A buffer, or a file that is read as its rows are asked for."""

    @property
    def header(self) -> Header: ...

    @property
    def ends(self) -> Array: ...

    def __getitem__(self, rows: Array) -> Buffer: ...


def save_selection(
    path: Path,
    source: Source,
    *,
    rows: int | None = None,
    fraction: float | None = None,
    seed: int = 0,
    restore: bool = True,
    **header_changes: Any,
) -> None:
    """Takes a random `fraction` of the episodes, then the first `rows` of those."""
    ends = source.ends
    index = np.arange(len(ends))
    if fraction is not None:
        episodes = int(ends.sum())
        rng = np.random.default_rng(derive_seed("fraction", seed))
        chosen = np.zeros(episodes, bool)
        chosen[rng.choice(episodes, max(1, round(fraction * episodes)), replace=False)] = True
        index = index[chosen[np.cumsum(ends) - ends]]
    if rows is not None and rows > len(index):
        raise UserError(f"rows is {rows:,}, but there are only {len(index):,}; lower it")
    index = index[:rows]
    cut = np.isin(index, np.array(source.header.cut_rows, int), kind="table")
    cut[-1] |= not ends[index[-1]]
    header_changes["cut_rows"] = tuple(np.flatnonzero(cut).tolist())
    header = source.header.model_copy(update=header_changes)

    def parts() -> Iterator[Buffer]:
        for start in range(0, len(index), ROW_GROUP):
            part = source[index[start : start + ROW_GROUP]]
            part = part.head(len(part)) if start + ROW_GROUP >= len(index) else part
            yield part if restore else replace(part, sim_state=None)

    with atomic(path) as temporary:
        write_buffer(temporary, header, parts())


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
