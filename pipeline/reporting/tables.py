"""The dataset × agent table, and the aggregates across datasets."""

import math
from itertools import combinations
from typing import Any

import pandas as pd

from pipeline.reporting.statistics import (
    Estimate,
    interquartile_mean,
    mean_interval,
    probability_of_improvement,
)
from pipeline.reporting.study import RUN, Study
from pipeline.reporting.verdicts import verdict

BEYOND_DATA = 1.2  # times the distance between two logged actions
ENOUGH_RUNS = 5  # with fewer for each dataset, bootstrap intervals come out too narrow


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    size = abs(value)
    if size >= 1e7 or 0 < size < 0.005:
        return f"{value:.1e}"
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def with_interval(estimate: Estimate) -> str:
    half = number(estimate.high - estimate.value)
    return number(estimate.value) + (f" ± {half}" if half else "")


def metrics(study: Study) -> dict[str, Any]:
    """Means over the seeds that did not diverge, at the last snapshot."""
    tree: dict[str, Any] = {}
    for (dataset, agent), runs in study.runs.groupby(["dataset", "agent"], sort=False):
        last = study.last[(study.last["dataset"] == dataset) & (study.last["agent"] == agent)]
        means = last.drop(columns=[*RUN, "update", "diverged_at"]).mean()
        cell = {name: value for name, value in means.items() if math.isfinite(value)}
        cell["diverged_seeds"] = int(runs["diverged_at"].notna().sum())
        tree.setdefault(dataset, {})[agent] = cell
    return tree


def main_table(study: Study) -> list[dict[str, str]]:
    """A row of text for each cell. A column that would be empty throughout is left out."""
    rows = [row for column in study.columns for row in _column_rows(study, column)]
    return [{key: text for key, text in row.items() if any(r[key] for r in rows)} for row in rows]


def _column_rows(study: Study, column: str) -> list[dict[str, str]]:
    rows = {agent: _row(study, column, agent) for agent in study.agents}
    if study.env(column):
        return list(rows.values())
    values = {a: _mean(study.cell(study.last, column, a), "fqe_value") for a in study.agents}
    doubtful = {a: (math.isnan(values[a]), _leaves_the_data(study, column, a)) for a in rows}
    return [rows[agent] for agent in sorted(rows, key=lambda a: (doubtful[a], -values[a]))]


def _leaves_the_data(study: Study, column: str, agent: str) -> bool:
    """Its actions are much further from a row's than another row's are, so FQE can only guess."""
    spread = study.datasets[study.columns[column][0]].summary["action_spread"]
    return _mean(study.cell(study.last, column, agent), "action_distance") > BEYOND_DATA * spread


def _row(study: Study, column: str, agent: str) -> dict[str, str]:
    last, runs = study.cell(study.last, column, agent), study.cell(study.runs, column, agent)
    results, references = study.cell(study.results, column, agent), study.reference_returns(column)
    estimates = runs["estimates"].dropna()
    word = verdict(results, estimates.iloc[0] if len(estimates) else None)
    if word == "diverged":
        word += f" ({runs['diverged_at'].notna().sum()} of {len(runs)})"
    fqe = _interval(last, "fqe_value")
    if fqe and _leaves_the_data(study, column, agent):
        fqe += " (outside the data)"
    best = results[results["diverged_at"].isna()].groupby(RUN)["return"].max().mean()
    return {
        "Dataset": column,
        "Agent": agent,
        "Return": _interval(last, "return"),
        "Behavior": number(study.behavior_return(column)),
        "Logged": number(study.logged_return(column)),
        "D4RL score": number(_score(_mean(last, "return"), *references)) if references else "",
        "Best snapshot": number(best),
        "FQE value": fqe,
        "True start value": number(_mean(last, "true_start_value")),
        "FQE TD error": number(_mean(last, "fqe_td_error")),
        "Action distance": number(_mean(last, "action_distance")),
        "Estimate": number(_mean(last, "value_estimate")),
        "True value": number(_mean(last, "true_value")),
        "Bias": number(_mean(last, "value_bias")),
        "Extrapolation error": number(_mean(last, "extrapolation_error")),
        "Verdict": word,
    }


def _mean(table: pd.DataFrame, name: str) -> float:
    return table[name].mean() if name in table else math.nan


def _interval(last: pd.DataFrame, name: str) -> str:
    if math.isnan(_mean(last, name)):
        return ""
    # Runs on one replicate share its luck, so replicates are the independent units.
    units = last.groupby("dataset")[name].mean() if last["dataset"].nunique() > 1 else last[name]
    return with_interval(mean_interval(units.to_numpy()))


def _score(returns: Any, low: float, high: float) -> Any:
    return 100 * (returns - low) / ((high - low) or 1)


def aggregates(study: Study) -> dict[str, Any] | None:
    """Over the datasets that have a simulator. A diverged run counts as the worst score there."""
    columns = [c for c in study.columns if len(_returns_in(study, [c]))]
    if len(columns) < 2:
        return None
    d4rl = all(study.reference_returns(column) for column in columns)
    scores: dict[str, list[Any]] = {agent: [] for agent in study.agents}
    for column in columns:
        seen = _returns_in(study, [c for c in columns if study.env(c) == study.env(column)])
        low, high = (d4rl and study.reference_returns(column)) or (seen.min(), seen.max())
        for agent in study.agents:
            runs = study.cell(study.runs, column, agent)[RUN].merge(study.last, how="left")
            scores[agent].append(_score(runs["return"].fillna(seen.min()).to_numpy(), low, high))
    fewest = min(len(runs) for tasks in scores.values() for runs in tasks)
    return {
        "d4rl": d4rl,
        "fewest_runs": fewest,
        "too_few": fewest < ENOUGH_RUNS,
        "iqm": {agent: interquartile_mean(tasks) for agent, tasks in scores.items()},
        "beats": {
            (first, second): probability_of_improvement(scores[first], scores[second])
            for first, second in combinations(study.agents, 2)
        },
    }


def _returns_in(study: Study, columns: list[str]) -> pd.Series:
    names = [name for column in columns for name in study.columns[column]]
    return study.last.loc[study.last["dataset"].isin(names), "return"].dropna()
