"""Per-decision weighted importance sampling (Precup et al. 2000), and its doubly robust form
(Thomas and Brunskill 2016). With all ratios 1, the first is the logging policy's own result.

An episode that the export cut off counts for as long as it was seen, as in a Kaplan–Meier curve.
"""

import numpy as np

from offrl.core.buffer import Array
from offrl.estimation.logs import GROUPS, Figure, Logs, jackknife


def running_ratios(logs: Logs, matches: Array, propensity: Array) -> Array:
    """ρ for each row, up to a factor for each step: the product of π(a|s) / μ(a|s) so far."""

    def so_far(values: Array) -> Array:
        sums = np.cumsum(values, dtype=np.float64)
        return sums - (sums - values)[logs.first_rows][logs.episode]

    log_ratios = so_far(-np.log(propensity.astype(np.float64)))
    return np.where(so_far(~matches) == 0, np.exp(log_ratios.clip(max=300)), 0)


def _by_step(logs: Logs, values: Array, of_dropped: Array | None = None) -> Array:
    """[1 + groups, steps]: sums over all rows, and then over all but each group."""
    steps = logs.longest + logs.before_dropped.any()
    cells = logs.group * steps + logs.step
    sums = np.bincount(cells, values, GROUPS * steps)
    if of_dropped is not None:
        np.add.at(sums, cells[logs.before_dropped] + 1, of_dropped[logs.before_dropped])
    sums = sums.reshape(GROUPS, -1)[np.unique(logs.group)]
    others = [np.delete(sums, group, axis=0).sum(0) for group in range(len(sums))]
    return np.array([sums.sum(0), *others])


def _share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def _figure(estimates: Array) -> Figure:
    enough = len(estimates) > 3
    return Figure(estimates[0], jackknife(estimates[1:]) if enough else np.full(2, np.nan))


def _survival(logs: Logs, ratios: Array) -> Array:
    """The chance to reach each step."""
    hazard = _share(_by_step(logs, ratios * logs.buffer.terminated), _by_step(logs, ratios, ratios))
    return np.cumprod(np.pad(1 - hazard, ((0, 0), (1, 0)), constant_values=1), axis=1)


def weighted_sampling(logs: Logs, ratios: Array) -> Figure:
    buffer = logs.buffer
    dropped = None if buffer.dropped_reward is None else ratios * buffer.dropped_reward
    seen, paid = _by_step(logs, ratios, ratios), _by_step(logs, ratios * buffer.reward, dropped)
    survival, steps = _survival(logs, ratios), seen.shape[1]
    # Beyond the longest episode, things go on as they did in its last quarter.
    late = slice(3 * steps // 4, None)
    ended = _by_step(logs, ratios * buffer.terminated)
    reward, hazard = (
        _share(x[:, late].sum(1), seen[:, late].sum(1))[:, None] for x in (paid, ended)
    )
    beyond = survival[:, -1:] * reward * (1 - hazard) ** np.arange(max(logs.horizon - steps, 0))
    expected = np.hstack([survival[:, :-1] * _share(paid, seen), beyond])
    return _figure(expected[:, : logs.horizon] @ logs.step_weights().T)


def doubly_robust(logs: Logs, ratios: Array, start_values: Array, td_errors: Array) -> Figure:
    """The critic's value at the starts, corrected by its TD errors. Both are [rows, 2]."""
    seen, survival = _by_step(logs, ratios), _survival(logs, ratios)[:, :-1]
    steps, counts = min(logs.longest, logs.horizon), _by_step(logs, np.ones(len(ratios)))
    estimates = [
        _share(_by_step(logs, start), counts)[:, 0]
        + (survival * _share(_by_step(logs, ratios * errors), seen))[:, :steps] @ weights[:steps]
        for start, errors, weights in zip(
            start_values.T, td_errors.T, logs.step_weights(), strict=True
        )
    ]
    return _figure(np.transpose(estimates))


def effective_size(logs: Logs, ratios: Array) -> float:
    """(Σρ)² / Σρ² at the step by which three quarters of the logged rows have been played."""
    at_step = ratios[logs.step == int(np.quantile(logs.step, 0.75))]
    at_step = at_step / (at_step.max() or 1)
    return float(at_step.sum() ** 2 / (np.square(at_step).sum() or 1))


def logged_result(logs: Logs) -> Figure:
    if not logs.is_unbroken:
        return weighted_sampling(logs, np.ones(len(logs.buffer)))
    paid, rows = np.bincount(logs.group, logs.buffer.reward), np.bincount(logs.group)
    per_step = (paid.sum() - np.append(0, paid)) / np.maximum(rows.sum() - np.append(0, rows), 1)
    return _figure(per_step[:, None] * logs.step_weights().sum(1))
