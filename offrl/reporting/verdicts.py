"""Whether a critic can be believed, in a word. docs/evaluation.md states the same thresholds."""

import numpy as np
import pandas as pd

from offrl.core.settings import POLICY_VALUE
from offrl.reporting.statistics import mean_interval
from offrl.reporting.study import RUN

MARGIN = 0.25  # of the true value's size: a smaller mean bias counts as none
# Of the same, over the last fifth of training: an estimate that moved by more has not settled.
APPROACHING = 0.03  # while it is short of the true value
PASSING = 0.1  # while it is within the margin

MEANINGS = {
    "calibrated": "It has settled within 25% of the true value, and in every run within 50%.",
    "overestimates": "The estimate is over 25% too high, and the runs agree on the direction.",
    "underestimates": "The estimate is over 25% too low, and the runs agree on the direction.",
    "still rising": "It is rising towards the true value, or through it: train for longer.",
    "still falling": "It is falling towards the true value, or through it: train for longer.",
    "conservative by design": "Too low, and this critic does not aim at the policy's own value.",
    "diverged": "A loss or an output stopped being finite. Those runs are left out of the row.",
    "too noisy to say": "The runs or the value pairs disagree by too much for any other verdict.",
    "no critic": "This agent makes no estimate.",
    "no simulator": "There is no true value. The estimates from the logs judge the critic instead.",
}


def verdict(results: pd.DataFrame, estimates: str | None) -> str:
    """For all the snapshots of one cell's runs."""
    if results["diverged_at"].notna().any():
        return "diverged"
    if not estimates:
        return "no critic"
    last = results.groupby(RUN).tail(1)
    if last["true_value"].isna().any():
        return "no simulator"
    # A single value pair has no standard error.
    biases, errors = last.reindex(columns=["value_bias", "value_bias_se"]).to_numpy(float).T
    truth, bias = last["true_value"].mean(), mean_interval(biases)
    size, movement = abs(truth), _movement(results)
    unsettled = "still rising" if movement > 0 else "still falling"
    if abs(bias.value) <= MARGIN * size:
        precise = 2 * np.sqrt(np.mean(errors**2) / len(errors)) <= MARGIN * size
        agree = (np.abs(biases) <= 2 * MARGIN * size).all()
        if not (precise and agree):
            return "too noisy to say"
        # An estimate that is running away also passes through the true value.
        return unsettled if abs(movement) > PASSING * size else "calibrated"
    # Estimates that run away differ by orders of magnitude, which no t-interval survives.
    unanimous = (np.sign(bias.value) * biases > 2 * errors).all()
    if not (unanimous or bias.low > 0 or bias.high < 0):
        return "too noisy to say"
    if bias.value < 0 and estimates != POLICY_VALUE:
        return "conservative by design"
    short_of_truth = 0 < last["value_estimate"].mean() * np.sign(truth) < abs(truth)
    if short_of_truth and movement * np.sign(truth) > APPROACHING * size:
        return unsettled
    return "overestimates" if bias.value > 0 else "underestimates"


def _movement(results: pd.DataFrame) -> float:
    """The estimate's mean change over the last fifth of each run; NaN with only one snapshot."""

    def change(run: pd.DataFrame) -> float:
        updates, values = run["update"].to_numpy(), run["value_estimate"].to_numpy()
        return values[-1] - np.interp(0.8 * updates[-1], updates, values, left=np.nan)

    return pd.Series([change(run) for _, run in results.groupby(RUN)]).mean()
