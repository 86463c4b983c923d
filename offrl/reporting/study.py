"""Everything that a report is made from."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import pandas as pd

from offrl.core.buffer import Array, Buffer
from offrl.datasets.summary import DatasetSummary, action_coverage, describe_actions, summarise
from offrl.reporting.decisions import Decision
from offrl.reporting.fine_tunes import FineTune
from offrl.reporting.sweeps import Sweep
from offrl.reporting.verdicts import RUN, Verdict, verdict

# Always among the results' columns, even where nothing could measure them.
MAIN_METRICS = ["return", "value_estimate", "true_value", "value_bias"]

# D4RL's (random, expert) returns, which were set on older versions of these environments.
_REFERENCE_RETURNS = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
}


@dataclass(frozen=True)
class DatasetProfile:
    summary: DatasetSummary
    column: str  # its group, or its own name: replicates share a column
    returns: Array
    coverage: Array
    # The noise-free return of the policy that made it: one number, and by share of its training.
    behavior_return: float | None = None
    behavior_curve: dict[float, float] | None = None

    action_names: tuple[str, ...] = ()
    origin: str = ""  # how it was made, in words

    @classmethod
    def of(
        cls,
        buffer: Buffer,
        column: str,
        level: float | None = None,
        curve: dict[float, float] | None = None,
    ) -> Self:
        return cls(
            summarise(buffer),
            column,
            buffer.episode_returns(),
            action_coverage(buffer),
            level,
            curve,
            tuple(name for name, _ in describe_actions(buffer)),
        )


@dataclass(frozen=True)
class Study:
    results: pd.DataFrame  # a row for each run and snapshot
    pairs: pd.DataFrame  # the value pairs of each run's last snapshot
    runs: pd.DataFrame  # a row for each run: updates, estimates, true_value_from, diverged_at
    datasets: dict[str, DatasetProfile]
    decisions: dict[str, Decision] = field(default_factory=dict)  # by dataset
    picks: dict[str, dict[str, Any]] = field(default_factory=dict)  # by dataset
    fine_tunes: dict[str, FineTune] = field(default_factory=dict)  # by behavior
    # In the tables above, a sweep is its leading variant.
    sweeps: list[Sweep] = field(default_factory=list)
    all_results: pd.DataFrame | None = None

    @cached_property
    def agents(self) -> list[str]:
        return list(self.runs["agent"].unique())

    @cached_property
    def seeds(self) -> int:
        return self.runs["seed"].nunique()

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The datasets in each column of the report."""
        columns: dict[str, list[str]] = {}
        for name, profile in self.datasets.items():
            columns.setdefault(profile.column, []).append(name)
        return columns

    @cached_property
    def last(self) -> pd.DataFrame:
        """The last snapshot of each run that did not diverge."""
        return self.results[self.results["diverged_at"].isna()].groupby(RUN, sort=False).tail(1)

    def cell(self, table: pd.DataFrame, column: str, agent: str) -> pd.DataFrame:
        """The rows of one of this study's tables."""
        if id(table) not in self._places:
            self._places[id(table)] = table, table.groupby(["dataset", "agent"]).indices
        places = self._places[id(table)][1]
        rows = [row for name in self.columns[column] for row in places.get((name, agent), ())]
        return table.iloc[rows]

    @cached_property
    def _places(self) -> dict[int, tuple[pd.DataFrame, Any]]:
        return {}

    @cached_property
    def verdicts(self) -> dict[tuple[str, str], Verdict]:
        """By column and agent."""

        def of(*cell: str) -> Verdict:
            aims = self.cell(self.runs, *cell)["estimates"].dropna()
            return verdict(self.cell(self.results, *cell), aims.iloc[0] if len(aims) else None)

        return {
            (column, agent): of(column, agent) for column in self.columns for agent in self.agents
        }

    def returns(self, column: str, agent: str) -> Array:
        """The independent units: replicate datasets if there are several, and else seeds."""
        last = self.cell(self.last, column, agent).dropna(subset="return")
        by_dataset = last.groupby("dataset")["return"].mean()
        return (by_dataset if len(by_dataset) > 1 else last["return"]).to_numpy()

    def env(self, column: str) -> str | None:
        return self.datasets[self.columns[column][0]].summary["env"]

    def reference_returns(self, column: str) -> tuple[float, float] | None:
        return _REFERENCE_RETURNS.get((self.env(column) or "").partition("-v")[0])

    def behavior_return(self, column: str) -> float | None:
        return _mean([self.datasets[name].behavior_return for name in self.columns[column]])

    def logged_return(self, column: str) -> float | None:
        names = self.columns[column]
        return _mean([self.datasets[name].summary["episode_return"]["mean"] for name in names])


def mean_of(table: pd.DataFrame, metric: str) -> float:
    """NaN for a metric that nothing measured."""
    return table[metric].mean() if metric in table else math.nan


def _mean(values: list[Any]) -> float | None:
    return None if None in values else sum(values) / len(values)
