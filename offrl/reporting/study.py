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

RUN = ["dataset", "agent", "seed"]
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
    runs: pd.DataFrame  # a row for each run: estimates, true_value_from, diverged_at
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
        return table[table["dataset"].isin(self.columns[column]) & (table["agent"] == agent)]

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
