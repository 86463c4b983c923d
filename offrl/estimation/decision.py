"""From policies and a log to a ranked table, with the logging policy as a row of its own."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.estimation.evidence import Evidence
from offrl.estimation.importance import logged_result
from offrl.estimation.logs import NOTHING, Figure, Logs
from offrl.estimation.weighing import half_width, weigh

LOGGED = "logged"
_MEASURES = ("value", "return")
Row = dict[str, Any]


class Weigher:
    """Sets evidence against what the logging policy got."""

    def __init__(self, logs: Logs) -> None:
        self.logs, self.logged = logs, logged_result(logs)
        positive = replace(logs.buffer, reward=np.abs(logs.buffer.reward))
        self.size = np.abs(logged_result(Logs(positive, logs.gamma, logs.seed)).mean)

    def row(self, evidence: Evidence, among: int = 1) -> Row:
        answer = weigh(evidence, self.logged, self.size, among)
        row = _row(answer.figure, answer.gain, answer.verdict, answer.reason)
        return row | _behind_it(self.logs, evidence, answer.weights)


def decide(weigher: Weigher, found: Mapping[str, Evidence | None]) -> dict[str, Row]:
    """A policy has no evidence where the log has a shortfall."""
    shortfall = weigher.logs.shortfall()
    rows = {
        name: weigher.row(evidence)
        if evidence
        else _row(NOTHING, NOTHING, "cannot tell", shortfall or "")
        for name, evidence in found.items()
    }
    rows[LOGGED] = _row(
        weigher.logged, NOTHING, "", "It made the log, and is measured from it directly."
    )

    def lower_bound(name: str) -> float:
        if name == LOGGED and shortfall:
            return math.inf
        return -math.inf if math.isnan(low := rows[name]["return_low"]) else low

    # Among equals, what runs today comes first.
    for rank, name in enumerate(sorted([LOGGED, *found], key=lower_bound, reverse=True), 1):
        rows[name]["rank"] = rank
    return rows


def against_logged(measured: Figure, logged: Figure, source: str) -> Row:
    """For a return that was measured, not estimated."""
    gain = Figure(measured.mean - logged.mean, np.hypot(measured.error, logged.error))
    if np.isnan(gain.mean + gain.error)[1]:
        return _row(measured, gain, "cannot tell", "The log has too few whole episodes to compare.")
    if abs(gain.mean[1]) <= half_width(gain)[1]:
        return _row(measured, gain, "no clear difference", f"Over {source}, its gain may be zero.")
    verdict, side = ("better", "above") if gain.mean[1] > 0 else ("worse", "below")
    return _row(measured, gain, verdict, f"Over {source}, its gain is clearly {side} zero.")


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
