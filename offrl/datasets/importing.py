"""Any supported source as checked transitions."""

import contextlib
import csv
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError, error_context
from offrl.core.spaces import EnvSpec, Feature, Spec
from offrl.datasets.episodes import find_transitions
from offrl.datasets.inference import check_shapes, infer_spec
from offrl.datasets.log import WINDOW, Log, Need
from offrl.datasets.options import ImportOptions, Selection
from offrl.datasets.readers.sources import read_log
from offrl.datasets.rows import RowReader
from offrl.simulators.simulator import Simulator

_DAMAGE = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)


class ImportedLog:
    """`source` is a file, a folder, a DataFrame, or a dict of arrays."""

    def __init__(self, source: Any, options: ImportOptions) -> None:
        self.label = str(source) if isinstance(source, Path) else "data"
        rows, fraction = (
            (options.rows, options.fraction) if isinstance(options, Selection) else (None, None)
        )
        with naming_faults(self.label):
            if not (rows and not fraction and self._try_head(source, options, rows)):
                self._open(source, options, Need(is_part=bool(rows or fraction)))

    def _try_head(self, source: Any, options: ImportOptions, rows: int) -> bool:
        """Reads only the source's start, which is enough if its rows there are in order."""
        head = 2 * rows + WINDOW
        try:
            self._open(source, options, Need(head, is_part=True))
        except UserError:
            return False  # it may be the cut that confuses it
        is_whole, found = len(self.log) < head, self.transitions
        return is_whole or (
            found.is_in_file_order and len(found.rows) > max(rows, 2 * int(self.ends.sum()))
        )

    def _open(self, source: Any, options: ImportOptions, need: Need) -> None:
        self.log = log = read_log(source, options, need)
        check_shapes(log, need)
        env = _environment(log.env, options)
        simulator = Simulator(env) if env else None
        _refuse_idle_settings(log, options, simulator.spec if simulator else None)
        time_limit = options.time_limit or (simulator.time_limit if simulator else log.time_limit)
        self.transitions = found = find_transitions(log, options, time_limit)
        spec = (
            _beside_simulator(simulator.spec, log) if simulator else infer_spec(log, found, options)
        )
        objective = next((role for role in ("reward", "cost") if role in log.roles), None)
        stated = (
            log.header.spec.model_dump(include={"objective", "allowed_by"}) if log.header else {}
        )
        spec = spec.model_copy(update={"objective": objective} | stated)
        self.ends = found.terminated | found.truncated
        self.header = Header(
            spec=spec,
            provenance={
                "source": Path(self.label).name,
                "format": log.format,
                **_roles(log),
                **options.model_dump(include={"time_limit"}, exclude_none=True),
                **log.provenance,
                **found.notes,
            },
            cut_rows=tuple(np.flatnonzero(found.cut).tolist()),
        )
        self._reader = RowReader(log, found, self.header)

    def __getitem__(self, index: Array) -> Buffer:
        with naming_faults(self.label):
            return self._reader.read(index)


def _environment(stated: EnvSpec | None, options: ImportOptions) -> EnvSpec | None:
    """The one that the settings name, or else the file's. The same id keeps the file's kwargs."""
    env = options.env_spec(stated.id if stated else None)
    if env is None and options.env_kwargs:
        raise UserError("env_kwargs is set, but there is no env; name one")
    if env and stated and env.id == stated.id:
        return EnvSpec(id=env.id, kwargs=stated.kwargs | env.kwargs)
    return env


def _beside_simulator(spec: Spec, log: Log) -> Spec:
    """Its spaces are the simulator's, and a table only lends them its columns' names."""
    log.roles.pop("allowed", None)
    if not spec.action.discrete:
        log.roles.pop("propensity", None)
    named = {}
    for role in ("observation", "action") if log.is_table and not log.header else ():
        space, names = getattr(spec, role), [name for name, _ in log.roles[role]]
        for name in filter(log.labels.__contains__, names):
            raise UserError(
                f"column '{name}' holds text, and {spec.env and spec.env.id} has only numbers; "
                "set `env: null`"
            )
        features = tuple(Feature(name=n, width=math.prod(log.arrays[n].shape[1:])) for n in names)
        named[role] = space if space.parts else space.model_copy(update={"features": features})
    return spec.model_copy(update=named)


def _refuse_idle_settings(log: Log, options: ImportOptions, simulated: Spec | None) -> None:
    """A setting is obeyed or refused, never ignored."""
    idle: dict[str, str] = {}
    if not log.is_table:
        idle |= dict.fromkeys(["decimal", "categories", "day_first"], "this is no table")
    if "time" not in log.roles:
        idle |= dict.fromkeys(["max_gap", "day_first"], "there is no time column")
    if not {"terminated", "done", "not_done"} & log.roles.keys():
        idle["repeated_flags"] = "there is no column of end flags"
    if log.header:
        checked = [
            "one_step",
            "reverse",
            "envs",
            "jumps",
            "padding",
            "repeated_flags",
            "categories",
        ]
        idle |= dict.fromkeys(checked, "this is a buffer already; import its source with it")
    if simulated:
        seen, done = simulated.observation, simulated.action
        fitting: dict[str, list[Any]] = {
            "discrete_observations": [seen.discrete and seen.size],
            "discrete_actions": [done.discrete, done.discrete and done.size],
            **{
                f"action_{k}": [list(b or ()), list(set(b or ()))]
                for k, b in (("low", done.low), ("high", done.high))
            },
        }
        idle |= {
            key: f"the env has {simulated}"
            for key, fits in fitting.items()
            if getattr(options, key) not in fits
        }
        if options.columns.get("allowed"):
            raise UserError(
                "columns.allowed: a simulator's observations cannot carry it; set `env: null`"
            )
        if options.columns.get("propensity") and not done.discrete:
            raise UserError(f"columns.propensity: it needs discrete actions, and these are {done}")
    for key, reason in idle.items():
        if getattr(options, key) != ImportOptions.model_fields[key].default:
            raise UserError(f"{key}: it cannot apply, because {reason}; remove it")


def _roles(log: Log) -> dict[str, Any]:
    """Which column took which role, and which took none."""
    roles = {
        role: names
        for role, parts in log.roles.items()
        if (names := [name.strip() for name, _ in parts if not name.startswith("(")])
    }
    if "cost" not in roles:
        roles.setdefault("reward", [])
    used = {
        part for names in roles.values() for name in names for part in (name, *name.split(" + "))
    }
    used |= set(log.provenance.get("allowed_by_state", ()))
    return (
        {}
        if log.header
        else {"columns": roles, "left_out": [name for name in log.names if name not in used]}
    )


@contextlib.contextmanager
def naming_faults(label: str) -> Iterator[None]:
    with error_context(label):
        try:
            yield
        except UserError:
            raise
        except _DAMAGE as error:
            raise UserError(f"it is damaged, cut off or of another format: {error}") from error
