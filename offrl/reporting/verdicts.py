"""Whether a critic can be believed, and why. docs/evaluation.md states the same thresholds."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from offrl.core.settings import CALIBRATION_MARGIN as MARGIN
from offrl.core.settings import POLICY_VALUE
from offrl.reporting.numbers import number
from offrl.reporting.statistics import mean_interval

RUN = ["dataset", "agent", "seed"]
# Of the true value's size: an estimate that would move by more in as long again has not settled.
SETTLED = 0.2

MEANINGS = {
    "calibrated": "Believe it: it has settled within 25% of the true value; each run, 50%.",
    "overestimates": "Do not believe it: it is over 25% too high, and the runs agree on that.",
    "underestimates": "Do not believe it: it is over 25% too low, and the runs agree on that.",
    "still rising": "Do not believe it yet: it is too low, and rising. Train longer.",
    "still falling": "Do not believe it yet: it is too high, and falling. Train longer.",
    "overshooting": "Do not believe it: it is only passing through the true value.",
    "erratic": "Do not believe it: most runs are over 100% off, some too high and some too low.",
    "conservative by design": "It has settled too low, and does not aim at the policy's own value.",
    "diverged": "A loss or an output stopped being finite. Those runs are left out of the row.",
    "too noisy to say": "The runs, snapshots or value pairs disagree too much for another verdict.",
    "no critic": "This agent makes no estimate.",
    "no simulator": "There is no true value. The estimates from the logs judge the critic instead.",
}


class Verdict(NamedTuple):
    word: str
    figures: str = ""  # those that decided it


class Trend(NamedTuple):
    """How far the estimate would move if training went on for as long again."""

    change: float
    error: float

    def exceeds(self, size: float) -> bool:
        return abs(self.change) > max(size, 2 * self.error)


def verdict(results: pd.DataFrame, estimates: str | None) -> Verdict:
    """For all the snapshots of one cell's runs."""
    if results["diverged_at"].notna().any():
        return Verdict("diverged", f"first at update {results['diverged_at'].min():,.0f}")
    if not estimates:
        return Verdict("no critic")
    last = results.groupby(RUN).tail(1)
    if last["true_value"].isna().any():
        return Verdict("no simulator")
    moving, truth = trend(results), last["true_value"].mean()
    figures = f"{number(last['value_estimate'].mean())} for a true {number(truth)}"
    if not math.isnan(moving.change):
        change, error = (number(x, max(abs(truth), abs(moving.change))) for x in moving)
        figures += f"; trend {'+' * (moving.change > 0)}{change}"
        figures += f" ± {error}" if moving.error > 1e-9 * abs(truth) else ""
    return Verdict(_word(last, moving, estimates), figures)


def _word(last: pd.DataFrame, moving: Trend, estimates: str) -> str:
    # A single value pair has no standard error.
    biases, errors = last.reindex(columns=["value_bias", "value_bias_se"]).to_numpy(float).T
    truth, bias = last["true_value"].mean(), mean_interval(biases)
    size, is_moving = abs(truth), moving.exceeds(SETTLED * abs(truth))
    is_closing = is_moving and moving.change * bias.value < 0
    unfinished = "still rising" if moving.change > 0 else "still falling"
    far_off = np.abs(biases) > size + 2 * errors
    unclear = "erratic" if far_off.mean() > 0.5 else "too noisy to say"
    if abs(bias.value) <= MARGIN * size:
        precise = 2 * np.sqrt(np.mean(errors**2) / len(errors)) <= MARGIN * size
        agree = (np.abs(biases) <= 2 * MARGIN * size).all()
        if is_moving and agree:
            return unfinished if is_closing else "overshooting"
        is_steady = not abs(moving.change) + moving.error > 2 * SETTLED * size
        return "calibrated" if precise and agree and is_steady else unclear
    # A critic starts at zero, and takes many updates to reach a large value.
    if is_closing and 0 <= last["value_estimate"].mean() * np.sign(truth) < size:
        return unfinished
    # Estimates that run away differ by orders of magnitude, which no t-interval survives.
    unanimous = (np.sign(bias.value) * biases > 2 * errors).all()
    if not (unanimous or bias.low > 0 or bias.high < 0):
        return unclear
    if bias.value < 0 and estimates != POLICY_VALUE and not is_moving:
        return "conservative by design"
    return "overestimates" if bias.value > 0 else "underestimates"


def trend(results: pd.DataFrame) -> Trend:
    """From a line through the last third of each run's snapshots, and their scatter about it."""
    fits = []
    for _, run in results.groupby(RUN):
        late = run.tail(max(3, len(run) // 3 + 1))
        x, y = late["update"].to_numpy() / late["update"].max(), late["value_estimate"].to_numpy()
        if len(late) < 2:
            return Trend(math.nan, math.nan)
        x, y = x - x.mean(), y - y.mean()
        slope = x @ y / (x @ x)
        fits.append((slope, np.square(y - slope * x).sum() / max(len(x) - 2, 1) / (x @ x)))
    slopes, variances = np.transpose(fits)
    return Trend(float(slopes.mean()), math.sqrt(variances.mean() / len(fits)))
