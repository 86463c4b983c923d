"""The dataset × agent table, as rows of text."""

import math
from typing import Any

from offrl.reporting.numbers import Table, filled, number
from offrl.reporting.statistics import Estimate, mean_interval, normalised
from offrl.reporting.study import Study, mean_of
from offrl.reporting.verdicts import RUN

WORDS = (
    "Dataset",
    "Agent",
    "Policy",
    "Verdict",
    "Critic",
    "Reason",
    "Note",
)  # the other columns hold numbers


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
        if rows := [_row(study, column, agent) for column in columns for agent in study.agents]:
            tables.append(filled(rows))
    return tables


def _row(study: Study, column: str, agent: str) -> dict[str, str]:
    last, runs = study.cell(study.last, column, agent), study.cell(study.runs, column, agent)
    results, references = study.cell(study.results, column, agent), study.reference_returns(column)
    returns = study.returns(column, agent)
    word = study.verdicts[column, agent].word
    if word == "diverged":
        word += f" ({runs['diverged_at'].notna().sum()} of {len(runs)})"
    # Alone, FQE is too often wrong to be shown, and the logged return is not on its scale.
    simulated = bool(study.env(column))
    best = results[results["diverged_at"].isna()].groupby(RUN)["return"].max().mean()
    return {
        "Dataset": column,
        "Agent": agent,
        "Return": with_interval(mean_interval(returns)) if len(returns) else "",
        "Behavior": number(study.behavior_return(column)),
        "Logged": number(study.logged_return(column)) * simulated,
        "D4RL score": number(normalised(mean_of(last, "return"), *references))
        if references
        else "",
        "Best snapshot": number(best),
        "FQE value": number(mean_of(last, "fqe_value")) * simulated,
        "True start value": number(mean_of(last, "true_start_value")),
        "FQE TD error": number(mean_of(last, "fqe_td_error")) * simulated,
        "Action distance": number(mean_of(last, "action_distance")),
        "Estimate": number(mean_of(last, "value_estimate")),
        "True value": number(mean_of(last, "true_value")),
        "Bias": number(mean_of(last, "value_bias")),
        "Extrapolation error": number(mean_of(last, "extrapolation_error")),
        "Verdict": word,
    }
