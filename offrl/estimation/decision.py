"""From policies and a log to a ranked table, with the logging policy as a row of its own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.estimation.evidence import Evidence, gather
from offrl.estimation.importance import logged_result
from offrl.estimation.logs import NOTHING, Figure, Logs
from offrl.estimation.weighing import half_width, weigh
from offrl.simulators.exploration import Act

LOGGED = "logged"
_MEASURES = ("value", "return")
Row = dict[str, Any]


def decide(logs: Logs, acts: Mapping[str, Act], on_progress: Callable[[], Any]) -> dict[str, Row]:
    logged, shortfall = logged_result(logs), logs.shortfall()
    positive = replace(logs.buffer, reward=np.abs(logs.buffer.reward))
    size = np.abs(logged_result(Logs(positive, logs.gamma, logs.seed)).mean)
    rows = {name: _row(NOTHING, NOTHING, "cannot tell", shortfall or "") for name in acts}
    for name, evidence in zip(
        acts, () if shortfall else gather(logs, list(acts.values())), strict=False
    ):
        answer = weigh(evidence, logged, size)
        rows[name] = _row(answer.figure, answer.gain, answer.verdict, answer.reason)
        rows[name] |= _behind_it(logs, evidence, answer.weights)
        on_progress()
    rows[LOGGED] = _row(logged, NOTHING, "", "It made the log, and is measured from it directly.")

    def lower_bound(name: str) -> float:
        if name == LOGGED and shortfall:
            return math.inf
        return -math.inf if math.isnan(low := rows[name]["return_low"]) else low

    # Among equals, what runs today comes first.
    for rank, name in enumerate(sorted([LOGGED, *acts], key=lower_bound, reverse=True), 1):
        rows[name]["rank"] = rank
    return rows


def _row(figure: Figure, gain: Figure, verdict: str, reason: str) -> Row:
    def interval(name: str, of: Figure, index: int) -> Row:
        mean, half = float(of.mean[index]), float(half_width(of)[index])
        return {name: mean, f"{name}_low": mean - half, f"{name}_high": mean + half}

    value, total = (interval(name, figure, index) for index, name in enumerate(_MEASURES))
    return (
        value
        | total
        | {"verdict": verdict, "reason": reason, "rank": 0}
        | interval("gain", gain, 1)
    )


def _behind_it(logs: Logs, evidence: Evidence, weights: dict[str, Array]) -> Row:
    row: Row = {"outside": evidence.outside, "action_distance": evidence.action_distance}
    for name, figure in evidence.figures.items():
        row |= {f"{name}_{m}": float(x) for m, x in zip(_MEASURES, figure.mean, strict=True)}
        row[f"{name}_weight"] = float(weights[name][1]) if name in weights else 0.0
    row |= {
        "model_reward_bias": evidence.replay.reward_bias,
        "model_state_error": evidence.replay.state_error,
        "fqe_logged_value": float(evidence.logged_by_fqe[0]),
    }
    if "sampling" in evidence.figures:
        row["effective_size"] = evidence.effective_size
        row["propensities"] = "fitted" if logs.buffer.propensity is None else "logged"
    return row
