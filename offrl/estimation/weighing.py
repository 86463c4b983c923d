"""One answer from all the estimators. docs/estimation.md states the same rules.

What an estimator sees of its own error, by leaving out parts of the log, is too little. So its
checks add to it, as biases do, and the estimators are then weighed by their inverse variances.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from offrl.core.buffer import Array
from offrl.estimation.evidence import Evidence
from offrl.estimation.logs import NOTHING, Figure

_T_90 = 1.73  # Student's, for the 20 groups of a log
_MOST_OUTSIDE = 0.5
FEWEST_EFFECTIVE = 50
# The share of a claimed gain that may be an artefact, for the value and the return. A return
# depends on late steps, which a model gets to only through many of its own errors.
_MODEL_DOUBT, _FQE_DOUBT = np.array([0.05, 0.2]), 0.5


class Answer(NamedTuple):
    figure: Figure
    gain: Figure  # over the logging policy
    weights: dict[str, Array]
    verdict: str
    reason: str


def half_width(figure: Figure) -> Array:
    return _T_90 * figure.error


def weigh(evidence: Evidence, logged: Figure, size: Array, among: int = 1) -> Answer:
    """`size` is what the logged rewards would add up to if all were positive.

    The best `among` many policies is likely to have had luck. So each estimator's own error grows
    until the interval holds for all of them at once (Bonferroni).
    """
    luck = NormalDist().inv_cdf(1 - 0.05 / among) / NormalDist().inv_cdf(0.95)
    widened = {name: Figure(f.mean, luck * f.error) for name, f in evidence.figures.items()}
    figures = _with_checks(evidence._replace(figures=widened), logged, size)
    means, errors = (np.array(column) for column in zip(*figures.values(), strict=True))
    errors = np.where(np.isfinite(means + errors), errors + 1e-9 * size + 1e-30, np.inf)
    if np.isinf(errors[0]).any():
        return Answer(NOTHING, NOTHING, {}, "cannot tell", "Its actions are not all finite.")
    weights, means = errors**-2 / (errors**-2).sum(0), np.nan_to_num(means)
    mean = (weights * means).sum(0)
    # They share one log, so together they are no surer than the surest.
    error = np.sqrt(errors.min(0) ** 2 + (weights * (means - mean) ** 2).sum(0))
    verdict, reason = _verdict(
        evidence, mean, Figure(mean - logged.mean, np.hypot(error, logged.error)), size
    )
    if verdict == "cannot tell":  # then it may well be worse, and its lower bound must say so
        error = np.maximum(error, np.abs(mean - logged.mean) / _T_90 + 2 * logged.error)
    gain = Figure(mean - logged.mean, np.hypot(error, logged.error))
    return Answer(
        Figure(mean, error), gain, dict(zip(figures, weights, strict=True)), verdict, reason
    )


def _with_checks(evidence: Evidence, logged: Figure, size: Array) -> dict[str, Figure]:
    model, fqe = evidence.figures["model"], evidence.figures.get("fqe", NOTHING)
    guesswork = evidence.outside**3 * np.maximum(size, np.abs(model.mean))
    doubts = {
        "model": abs(evidence.replay.reward_bias) * size
        + _MODEL_DOUBT * np.abs(model.mean - logged.mean),
        "fqe": np.abs(evidence.logged_by_fqe - logged.mean)
        + _FQE_DOUBT * np.abs(fqe.mean - logged.mean)
        + 0.15 * evidence.action_distance * size,
    }
    if evidence.effective_size >= FEWEST_EFFECTIVE:
        # With enough weight to go on, this one checks the others. But a policy that has learned
        # the log's luck fools all except the model, so more than the model finds is in doubt.
        robust = evidence.figures["doubly_robust"].mean
        sampled = evidence.figures["sampling"].mean
        excess = (np.where(np.isnan(robust), sampled, robust) - model.mean).clip(0)
        doubts["sampling"], doubts["doubly_robust"] = np.zeros((2, 2))
        for name in doubts:
            doubts[name] += np.fmax(np.abs(evidence.figures[name].mean - robust), excess)
        for name in ("sampling", "doubly_robust"):
            doubts[name] += (
                evidence.figures[name].error * FEWEST_EFFECTIVE / evidence.effective_size
            )
    return {
        name: Figure(evidence.figures[name].mean, evidence.figures[name].error + doubt + guesswork)
        for name, doubt in doubts.items()
        if name in evidence.figures
    }


def _verdict(evidence: Evidence, mean: Array, gain: Figure, size: Array) -> tuple[str, str]:
    """By the return."""
    if evidence.outside > _MOST_OUTSIDE:
        return (
            "cannot tell",
            f"About {evidence.outside:.0%} of its steps are unlike any in the log.",
        )
    if abs(gain.mean[1]) > (doubt := half_width(gain)[1]):
        verdict, side = ("better", "above") if gain.mean[1] > 0 else ("worse", "below")
        return (
            verdict,
            f"Its gain is {side} zero over the whole interval, and the log covers "
            f"{1 - evidence.outside:.0%} of its steps.",
        )
    if doubt > max(size[1], abs(mean[1])):
        return "cannot tell", "The doubt in its estimate is larger than the result itself."
    return "no clear difference", "The interval of its gain includes zero."
