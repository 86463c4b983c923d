"""Policies of any kind judged from a log, beside their critics' claims and any known truth."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from offrl.core.buffer import Array, Buffer
from offrl.core.errors import DivergedError, UserError, error_context
from offrl.core.settings import POLICY_VALUE, derive_seed
from offrl.estimation.decision import LOGGED, Row, decide
from offrl.estimation.logs import Logs, value_bounds
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation.evaluator import critic_values
from offrl.evaluation.true_values import values_from_starts
from offrl.policies.inputs import allowed_actions, translated
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy
from offrl.simulators.exploration import Act
from offrl.simulators.rollouts import SimulatorPool, episode_returns

Candidate = Policy | OnnxPolicy | Callable[[Any], Any]
_MARGIN = 0.25  # of the value's size, as for a critic that a simulator checks


def judge(
    buffer: Buffer,
    policies: Mapping[str, Candidate],
    settings: EstimateSettings,
    on_progress: Callable[[], Any] = lambda: None,
) -> pd.DataFrame:
    spec, logs = buffer.header.spec, Logs(buffer, settings.gamma, settings.seed)
    if not spec.objective:
        raise UserError("the data has no reward or cost, so no policy can be judged from it")
    if LOGGED in policies:
        raise UserError(f"'{LOGGED}' is the name of the policy that made the data; choose another")
    acts = {name: _acting(name, policy, logs) for name, policy in policies.items()}
    rows = decide(logs, acts, on_progress)
    simulators = SimulatorPool(spec.env) if spec.env and settings.episodes else None
    for name, policy in policies.items():
        if isinstance(policy, Policy) and policy.agent.estimates:
            rows[name] |= _critic(policy, acts[name], logs, rows[name])
        if simulators:
            rows[name] |= _truth(simulators, acts[name], logs, settings)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="policy"))


def _acting(name: str, policy: Candidate, logs: Logs) -> Act:
    """Its faults carry its name, and most show at once."""
    with error_context(name):
        if isinstance(policy, Policy | OnnxPolicy):
            act = policy.acting_in(logs.spec, derive_seed("estimate", logs.seed))
        else:
            act = translated(policy, logs.spec)
        allowed_actions(act, logs.buffer.observation[:: len(logs.buffer) // 5000 + 1], logs.spec)

    def named(observations: Array) -> Array:
        with error_context(name):
            return act(observations.copy())  # a user's function may write to it

    return named


def _critic(policy: Policy, act: Act, logs: Logs, row: Row) -> Row:
    starts, gamma = logs.buffer.observation[logs.starts(2000)], policy.config.gamma
    claim = float(critic_values(policy, logs.spec, starts, act(starts)).mean())
    lowest, highest = value_bounds(logs.buffer, gamma)
    slack, margin = 0.05 * (highest - lowest), _MARGIN * abs(row["value"])
    is_cautious = policy.agent.estimates != POLICY_VALUE
    if not claim <= highest + slack or (claim < lowest - slack and not is_cautious):
        verdict = "impossible"
    elif gamma != logs.gamma or row["verdict"] == "cannot tell":
        verdict = "not checked"
    elif claim > max(row["value_high"], row["value"] + margin):
        verdict = "optimistic"
    elif claim < min(row["value_low"], row["value"] - margin):
        verdict = "conservative by design" if is_cautious else "pessimistic"
    else:
        verdict = "plausible"
    return {"critic_value": claim, "critic": verdict}


def _truth(simulators: SimulatorPool, act: Act, logs: Logs, settings: EstimateSettings) -> Row:
    count, seed = settings.episodes, settings.seed
    try:
        total = float(episode_returns(simulators, act, count, seed).mean())
        value = (
            values_from_starts(simulators, act, logs.gamma, count, seed)[1].mean()
            if logs.gamma < 1
            else total
        )
    except DivergedError:
        return {}
    # The simulator plays episodes, which an unbroken run's figures are not about.
    return {} if logs.is_unbroken else {"true_value": float(value), "true_return": total}
