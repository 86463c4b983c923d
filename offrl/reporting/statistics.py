"""Intervals over runs, and the aggregates of Agarwal et al., Deep Reinforcement Learning at the
Edge of the Statistical Precipice (NeurIPS 2021). Scores come as one array of runs for each task.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special  # `scipy.stats` takes half a second longer to import

from offrl.core.buffer import Array

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def normalised(returns: Any, low: float, high: float) -> Any:
    """As a score that runs from 0 at `low` to 100 at `high`."""
    return 100 * (returns - low) / ((high - low) or 1)


def mean_interval(values: Array) -> Estimate:
    """Student's 95% interval, which one value does not have."""
    count, mean = len(values), float(np.mean(values))
    half = (
        math.nan
        if count < 2
        else special.stdtrit(count - 1, 0.975) * math.sqrt(values.var(ddof=1) / count)
    )
    return Estimate(mean, mean - half, mean + half)


def differ(first: Array, second: Array) -> bool:
    """By Welch's test at 95%, for at least two values each."""
    variances = np.array([values.var(ddof=1) / len(values) for values in (first, second)])
    gap = abs(first.mean() - second.mean())
    if not variances.sum():
        return bool(gap)
    freedom = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
    return bool(gap > special.stdtrit(freedom, 0.975) * math.sqrt(variances.sum()))


def interquartile_mean(tasks: Sequence[Array]) -> Estimate:
    """The mean of the middle half of all runs, with a 95% stratified bootstrap interval."""
    rng = np.random.default_rng(0)
    resampled = np.concatenate([_resample(runs, rng) for runs in tasks], axis=1)
    quarter = resampled.shape[1] // 4
    middle = slice(quarter, resampled.shape[1] - quarter)
    return _estimate(
        np.sort(np.concatenate(tasks))[middle].mean(), np.sort(resampled)[:, middle].mean(1)
    )


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """The chance that a run of the first beats one of the second on a random task; ties split."""

    def wins(ours: Array, theirs: Array) -> Array:
        ours, theirs = ours[..., :, None], theirs[..., None, :]
        return (ours > theirs).mean((-2, -1)) + (ours == theirs).mean((-2, -1)) / 2

    rng, tasks = np.random.default_rng(0), list(zip(first, second, strict=True))
    resampled = [wins(_resample(ours, rng), _resample(theirs, rng)) for ours, theirs in tasks]
    return _estimate(np.mean([wins(*task) for task in tasks]), np.mean(resampled, axis=0))


def _resample(runs: Array, rng: np.random.Generator) -> Array:
    return rng.choice(runs, (RESAMPLES, len(runs)))


def _estimate(value: Array | np.floating, resampled: Array) -> Estimate:
    return Estimate(float(value), *np.percentile(resampled, [2.5, 97.5]).tolist())
