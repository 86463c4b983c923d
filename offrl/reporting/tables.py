"""The dataset × agent table, as rows of text."""

import math
from typing import Any

import pandas as pd

from offrl.reporting.statistics import Estimate, mean_interval, normalised
from offrl.reporting.study import RUN, Study, mean_of
from offrl.reporting.verdicts import verdict

BEYOND_DATA = 1.2  # times the distance between two logged actions
WORDS = ("Dataset", "Agent", "Verdict")  # the other columns hold numbers

Table = list[dict[str, str]]


def number(value: float | None, size: float | None = None) -> str:
    """With as many decimals as suit its size, or the given one."""
    if value is None or not math.isfinite(value):
        return ""
    size = size or abs(value)
    if size >= 1e7 or 0 < size < 0.005:
        return f"{value:.1e}"
    return f"{value:z,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def with_interval(estimate: Estimate) -> str:
    if math.isnan(half := estimate.high - estimate.value):
        return number(estimate.value)
    size = max(abs(estimate.value), half)
    return f"{number(estimate.value, size)} ± {number(half, size)}"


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


def main_tables(study: Study) -> list[Table]:
    """One for the datasets with a simulator, and one for those without: they measure other things.

    A column that would be empty throughout is left out.
    """
    tables = []
    for simulated in (True, False):
        columns = [column for column in study.columns if bool(study.env(column)) == simulated]
        if rows := [row for column in columns for row in _column_rows(study, column)]:
            filled = [key for key in rows[0] if any(row[key] for row in rows)]
            tables.append([{key: row[key] for key in filled} for row in rows])
    return tables


def _column_rows(study: Study, column: str) -> Table:
    rows = {agent: _row(study, column, agent) for agent in study.agents}
    if study.env(column):
        return list(rows.values())
    values = {a: mean_of(study.cell(study.last, column, a), "fqe_value") for a in study.agents}
    doubtful = {a: (math.isnan(values[a]), _leaves_the_data(study, column, a)) for a in rows}
    return [rows[agent] for agent in sorted(rows, key=lambda a: (doubtful[a], -values[a]))]


def _leaves_the_data(study: Study, column: str, agent: str) -> bool:
    """Its actions are much further from a row's than another row's are, so FQE can only guess."""
    spread = study.datasets[study.columns[column][0]].summary["action_spread"]
    return mean_of(study.cell(study.last, column, agent), "action_distance") > BEYOND_DATA * spread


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
        "D4RL score": number(normalised(mean_of(last, "return"), *references))
        if references
        else "",
        "Best snapshot": number(best),
        "FQE value": fqe,
        "True start value": number(mean_of(last, "true_start_value")),
        "FQE TD error": number(mean_of(last, "fqe_td_error")),
        "Action distance": number(mean_of(last, "action_distance")),
        "Estimate": number(mean_of(last, "value_estimate")),
        "True value": number(mean_of(last, "true_value")),
        "Bias": number(mean_of(last, "value_bias")),
        "Extrapolation error": number(mean_of(last, "extrapolation_error")),
        "Verdict": word,
    }


def _interval(last: pd.DataFrame, name: str) -> str:
    if math.isnan(mean_of(last, name)):
        return ""
    # Runs on one replicate share its luck, so replicates are the independent units.
    units = last.groupby("dataset")[name].mean() if last["dataset"].nunique() > 1 else last[name]
    return with_interval(mean_interval(units.to_numpy()))
