"""Picking one of many policies, with a verdict that allows for its having been picked.

From the logs, all candidates are screened in the learned model, and the few best are played there
again at length. The other estimators have a say only in the verdict. No agent's critic has any.
"""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from offrl.core.errors import DivergedError
from offrl.core.settings import derive_seed
from offrl.estimation.decision import Row, against_logged
from offrl.estimation.evidence import Evidence
from offrl.estimation.logs import Figure
from offrl.evaluation.judging import Candidate, Judge
from offrl.simulators.rollouts import episode_returns

FINALISTS = 3
_SCREENING_EFFORT, _SCREENED_TOGETHER = 0.25, 10
_FRESH_EPISODES = 30
_FIGURES = [f"{name}{end}" for name in ("return", "gain") for end in ("", "_low", "_high")]


class Score(TypedDict):
    score: float  # by which the finalists are chosen
    estimate: float  # of the return


def screen(judge: Judge, policies: Mapping[str, Candidate]) -> dict[str, Score]:
    if judge.logs.shortfall():
        return {}
    acts = list(judge.acts(policies).values())
    found: list[Evidence] = []
    for start in range(0, len(acts), _SCREENED_TOGETHER):
        together = acts[start : start + _SCREENED_TOGETHER]
        found += judge.estimators.by_model(together, _SCREENING_EFFORT, needs_values=False)
    return _scores(judge, dict(zip(policies, found, strict=True)))


def _scores(judge: Judge, found: Mapping[str, Evidence]) -> dict[str, Score]:
    """By the model alone."""
    rows = {
        name: judge.weigher.row(
            Evidence({"model": seen.figures["model"]}, seen.outside, seen.replay)
        )
        for name, seen in found.items()
    }
    return {
        name: Score(score=_cautious_return(row), estimate=row["return"])
        for name, row in rows.items()
        if math.isfinite(row["return_low"])
    }


def _cautious_return(row: Row) -> float:
    """An interval's width is itself noisy, so only half of it counts against a policy. All of it
    does where the logs cannot tell, since there the estimate means nothing."""
    is_told = row["verdict"] != "cannot tell"
    return (row["return"] + row["return_low"]) / 2 if is_told else row["return_low"]


def finalists(scores: Mapping[str, Score]) -> list[str]:
    return sorted(scores, key=lambda name: -scores[name]["score"])[:FINALISTS]


def pick_from_logs(judge: Judge, found: Mapping[str, Evidence | None], among: int) -> Row:
    known = {name: evidence for name, evidence in found.items() if evidence}
    if not (scores := _scores(judge, known)):
        return _no_pick("logs", among, judge.logs.shortfall())
    name = finalists(scores)[0]
    return _pick("logs", among, name, judge.weigher.row(known[name], among))


def pick_in_simulator(judge: Judge, best: Mapping[str, Candidate], among: int) -> Row:
    """Its verdict is from fresh episodes, in which its luck in being picked has no part."""
    if not best:
        return _no_pick("simulator", among)
    assert judge.simulators
    name, act = next(iter(judge.acts(best).items()))
    seed, count = (
        derive_seed("pick", judge.settings.seed),
        max(_FRESH_EPISODES, judge.settings.episodes),
    )
    try:
        returns = episode_returns(judge.simulators, act, count, seed)
    except DivergedError:
        return _no_pick("simulator", among)
    figure = Figure(*np.outer([returns.mean(), returns.std(ddof=1) / math.sqrt(count)], [1, 1]))
    # The simulator plays episodes, which an unbroken run's reward per step is not about.
    logged = judge.weigher.logged
    logged = logged._replace(mean=logged.mean * np.nan) if judge.logs.is_unbroken else logged
    return _pick(
        "simulator", among, name, against_logged(figure, logged, f"{count} fresh episodes")
    )


def beside_the_best(name: str | None, true_returns: Mapping[str, float]) -> Row:
    """What the pick truly scored, where a simulator has played the candidates."""
    if name is None or name not in true_returns:
        return {}
    best = max(true_returns, key=true_returns.__getitem__)
    return {"true_return": true_returns[name], "best": best, "best_true_return": true_returns[best]}


def _pick(by: str, among: int, name: str | None, row: Row) -> Row:
    figures: dict[str, Any] = {key: row.get(key, math.nan) for key in _FIGURES}
    return {
        "name": name,
        "verdict": row["verdict"],
        "advice": "use the pick" if row["verdict"] == "better" else "keep the current policy",
        "reason": row["reason"],
        "by": by,
        "among": among,
    } | {key: x if math.isfinite(x) else None for key, x in figures.items()}


def _no_pick(by: str, among: int, reason: str | None = None) -> Row:
    row = {"verdict": "cannot tell", "reason": reason or "Every run diverged."}
    return _pick(by, among, None, row)
