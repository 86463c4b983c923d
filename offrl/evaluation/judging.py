"""Policies of any kind judged from a log, beside their critics' claims and any known truth."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from offrl.core.buffer import Array, Buffer
from offrl.core.errors import DivergedError, UserError, error_context
from offrl.core.settings import CALIBRATION_MARGIN, POLICY_VALUE, derive_seed
from offrl.estimation.decision import LOGGED, Row, Weigher, decide
from offrl.estimation.evidence import Estimators, Evidence
from offrl.estimation.logs import Logs, value_bounds
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation.evaluator import critic_values
from offrl.evaluation.true_values import values_from_starts
from offrl.policies.inputs import allowed_actions, translated
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy
from offrl.policies.snapshots import State
from offrl.simulators.exploration import Act
from offrl.simulators.rollouts import SimulatorPool, episode_returns

Candidate = Policy | OnnxPolicy | Callable[[Any], Any]


class Judge:
    """Of one log."""

    def __init__(
        self, buffer: Buffer, settings: EstimateSettings, model: State | None = None
    ) -> None:
        if not buffer.header.spec.objective:
            raise UserError("the data has no reward or cost, so no policy can be judged from it")
        self.settings, self.logs = settings, Logs(buffer, settings.gamma, settings.seed)
        self.estimators, self.weigher = Estimators(self.logs, model), Weigher(self.logs)
        env = buffer.header.spec.env
        self.simulators = SimulatorPool(env) if env and settings.episodes else None

    def acts(self, policies: Mapping[str, Candidate]) -> dict[str, Act]:
        if LOGGED in policies:
            raise UserError(
                f"'{LOGGED}' is the name of the policy that made the data; choose another"
            )
        return {name: _acting(name, policy, self.logs) for name, policy in policies.items()}

    def evidence(
        self,
        policies: Mapping[str, Candidate],
        needs_values: bool = True,
        on_progress: Callable[[], Any] = lambda: None,
    ) -> dict[str, Evidence | None]:
        acts = self.acts(policies)
        found: dict[str, Evidence | None] = dict.fromkeys(acts)
        if acts and not self.logs.shortfall():
            gathered = self.estimators.by_all(list(acts.values()), needs_values)
            for name, evidence in zip(acts, gathered, strict=True):
                found[name] = evidence
                on_progress()
        return found

    def table(
        self, policies: Mapping[str, Candidate], found: Mapping[str, Evidence | None]
    ) -> pd.DataFrame:
        rows = decide(self.weigher, found)
        for name, act in self.acts(policies).items():
            if isinstance(policy := policies[name], Policy) and policy.agent.estimates:
                rows[name] |= _critic(policy, act, self.logs, rows[name])
            if self.simulators:
                rows[name] |= _truth(self.simulators, act, self.logs, self.settings)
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
    slack, margin = 0.05 * (highest - lowest), CALIBRATION_MARGIN * abs(row["value"])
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
