"""Each agent's scores, summed up across the datasets that have a simulator."""

from itertools import combinations
from typing import NamedTuple

import pandas as pd

from offrl.core.buffer import Array
from offrl.reporting.statistics import (
    Estimate,
    interquartile_mean,
    normalised,
    probability_of_improvement,
)
from offrl.reporting.study import Study
from offrl.reporting.verdicts import RUN

ENOUGH_RUNS = 5  # with fewer for each dataset, bootstrap intervals come out too narrow


class Aggregates(NamedTuple):
    d4rl: bool  # else scores span the runs on each environment
    fewest_runs: int
    iqm: dict[str, Estimate]
    beats: dict[tuple[str, str], Estimate]

    @property
    def too_few(self) -> bool:
        return self.fewest_runs < ENOUGH_RUNS


def aggregates(study: Study) -> Aggregates | None:
    """A diverged run counts as the worst one on its environment."""
    columns = [c for c in study.columns if len(_returns_in(study, [c]))]
    if len(columns) < 2:
        return None
    d4rl = all(study.reference_returns(column) for column in columns)
    scores: dict[str, list[Array]] = {agent: [] for agent in study.agents}
    for column in columns:
        seen = _returns_in(study, [c for c in columns if study.env(c) == study.env(column)])
        low, high = (d4rl and study.reference_returns(column)) or (seen.min(), seen.max())
        for agent in study.agents:
            runs = study.cell(study.runs, column, agent)[RUN].merge(study.last, how="left")
            scores[agent].append(
                normalised(runs["return"].fillna(seen.min()).to_numpy(), low, high)
            )
    beats = {}
    for first, second in combinations(study.agents, 2):
        beats[first, second] = chance = probability_of_improvement(scores[first], scores[second])
        beats[second, first] = Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)
    return Aggregates(
        d4rl,
        min(len(runs) for tasks in scores.values() for runs in tasks),
        {agent: interquartile_mean(tasks) for agent, tasks in scores.items()},
        beats,
    )


def _returns_in(study: Study, columns: list[str]) -> pd.Series:
    names = [name for column in columns for name in study.columns[column]]
    return study.last.loc[study.last["dataset"].isin(names), "return"].dropna()
