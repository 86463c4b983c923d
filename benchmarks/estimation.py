"""Estimates from logs against true values, and d3rlpy's FQE given the same core time."""

import time

import numpy as np
import pandas as pd

import offrl
from benchmarks.known_policies import CASES, Case
from benchmarks.timing import Peer, on_one_core


def judged(case: Case) -> tuple[pd.DataFrame, float]:
    began = time.process_time()
    table = offrl.estimate(case.policies, case.data, episodes=0)
    seconds = time.process_time() - began
    truth = pd.DataFrame(case.truth, index=["true_value", "true_return"]).T
    return table.join(truth), seconds


def _value_error(estimates: pd.Series, truth: pd.Series) -> float:
    return (estimates - truth).abs().mean() / np.ptp(truth)


def _peers_error(peer: Peer, case: Case, seconds: float, truth: pd.Series) -> float:
    values = {}
    for name, policy in case.policies.items():
        actions, share = policy.act(case.data.observation), seconds / len(case.policies)
        values[name] = next(peer.rates(case.data, {"chosen": actions}, fqe_seconds=share))
    return _value_error(pd.Series(values), truth)


def summary(table: pd.DataFrame) -> dict[str, float]:
    """Errors and regret are shares of the span of the policies' true values."""
    rows, logged = table.drop("logged"), table.loc["logged", "true_return"]
    told, truth = rows[rows["verdict"] != "cannot tell"], rows["true_return"]
    pick = table.loc[table["rank"].idxmin(), "true_return"]
    holds = {
        m: told[f"true_{m}"].between(told[f"{m}_low"], told[f"{m}_high"])
        for m in ("value", "return")
    }
    return {
        "policies": len(rows),
        "value error": _value_error(rows["value"], rows["true_value"]),
        "rank correlation": rows["return"].corr(truth, method="spearman"),
        "regret": (max(truth.max(), logged) - pick) / np.ptp(truth),
        "pick's gain": (pick - logged) / abs(logged),
        "cannot tell": len(rows) - len(told),
        "values held": holds["value"].sum(),
        "returns held": holds["return"].sum(),
        "truly worse": (truth < logged).sum(),
        "of those, called better": ((truth < logged) & (rows["verdict"] == "better")).sum(),
        "truly better": (truth > logged).sum(),
        "of those, found": ((truth > logged) & (rows["verdict"] == "better")).sum(),
    }


@on_one_core()
def compare_estimates(peer: Peer) -> None:
    rows = {}
    for name, make in CASES.items():
        table, seconds = judged(case := make())
        rows[name] = summary(table) | {"core seconds": seconds}
        if name.endswith("mixed"):
            truth = table["true_value"].drop("logged")
            rows[name]["d3rlpy's value error"] = _peers_error(peer, case, seconds, truth)
    print("\n" + pd.DataFrame(rows).T.round(2).to_markdown())
