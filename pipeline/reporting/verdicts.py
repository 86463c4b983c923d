"""Whether a critic can be believed, in a word. docs/evaluation.md states the same thresholds."""

import numpy as np
import pandas as pd

from pipeline.core.plans import POLICY_VALUE
from pipeline.reporting.statistics import mean_interval

MARGIN = 0.25  # of the true value's size: a smaller mean bias counts as none
MOVEMENT = 0.03  # of the same, over the last fifth of training: the estimate has not settled

MEANINGS = {
    "calibrated": "The mean bias is within 25% of the true value, and every run's within 50%.",
    "overestimates": "The estimate is over 25% too high, and the runs agree on the direction.",
    "underestimates": "The estimate is over 25% too low, and the runs agree on the direction.",
    "still rising": "Too low, but still moving towards the true value: train for longer.",
    "still falling": "Above a negative true value, but still moving towards it: train for longer.",
    "conservative by design": "Too low, and this critic does not aim at the policy's own value.",
    "diverged": "In at least one run a loss or an output stopped being finite.",
    "too noisy to say": "The runs or the value pairs disagree by too much for any other verdict.",
    "no critic": "This agent makes no estimate.",
    "no simulator": "There is no true value to check the estimate against.",
}


def verdict(results: pd.DataFrame, estimates: str | None) -> str:
    """For all the snapshots of one cell's runs."""
    if results["diverged_at"].notna().any():
        return "diverged"
    if not estimates:
        return "no critic"
    end = results["update"].max()
    last = results[results["update"] == end]
    if last["true_value"].isna().any():
        return "no simulator"
    biases, errors = last["value_bias"].to_numpy(), last["value_bias_se"].to_numpy()
    truth, bias = last["true_value"].mean(), mean_interval(biases)
    margin = MARGIN * abs(truth) + 1e-6
    if abs(bias.value) <= margin:
        precise = 2 * np.sqrt(np.mean(errors**2) / len(errors)) <= margin
        agree = (np.abs(biases) <= 2 * margin).all()
        return "calibrated" if precise and agree else "too noisy to say"
    # Estimates that run away differ by orders of magnitude, which no t-interval survives.
    unanimous = (np.sign(bias.value) * biases > 2 * errors).all()
    if not (unanimous or bias.low > 0 or bias.high < 0):
        return "too noisy to say"
    if bias.value < 0 and estimates != POLICY_VALUE:
        return "conservative by design"
    curve = results.groupby("update")["value_estimate"].mean()
    earlier = curve[curve.index <= 0.8 * end]
    short_of_truth = 0 < curve.iloc[-1] * np.sign(truth) < abs(truth)
    approach = (curve.iloc[-1] - earlier.iloc[-1]) * np.sign(truth) if len(earlier) else 0
    if short_of_truth and approach > MOVEMENT * abs(truth):
        return "still rising" if truth > 0 else "still falling"
    return "overestimates" if bias.value > 0 else "underestimates"
