"""One snapshot's return, and its critic's estimates set against what they should be."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from offrl.core.agent import AgentConfig
from offrl.core.buffer import Array, Buffer, action_distance
from offrl.core.errors import DivergedError
from offrl.core.ranks import rank_correlation
from offrl.core.settings import derive_seed
from offrl.core.spaces import Spec
from offrl.datasets.features import action_codes, decode, labelled
from offrl.estimation.settings import FQESettings
from offrl.evaluation.finite_mdp import FiniteMDP, extrapolation_error
from offrl.evaluation.fqe import HeldOutFit
from offrl.evaluation.settings import EvaluateSettings
from offrl.evaluation.true_values import values_from_rows, values_from_starts
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy
from offrl.simulators.exploration import Act
from offrl.simulators.restoring import NOT_RESTORABLE, first_mismatch
from offrl.simulators.rollouts import SimulatorPool, checked, episode_returns
from offrl.simulators.simulator import Simulator
from offrl.simulators.transition_table import transition_table

Metrics = dict[str, float]
Pairs = dict[str, Array]


def value_rows(visible: int, settings: EvaluateSettings) -> Array:
    """The rows at which values are compared: the same for every agent and seed."""
    rng = np.random.default_rng(derive_seed("value rows", settings.seed))
    return np.sort(rng.choice(visible, min(settings.value_pairs, visible), replace=False))


class Evaluator:
    """Evaluates the snapshots of one run, all in the same way.

    `sim_states` has the simulator's states at the `value_rows`, for each number of visible rows.
    """

    def __init__(
        self, settings: EvaluateSettings, buffer: Buffer, sim_states: Mapping[int, Array] | None
    ) -> None:
        self.settings, self.buffer, self.sim_states = settings, buffer, sim_states or {}
        env = buffer.header.spec.env
        self.simulators = SimulatorPool(env) if env else None
        self.fqe = (
            (settings.fqe or (None if env else FQESettings()))
            if buffer.header.spec.objective
            else None
        )
        self.table = transition_table(env) if env else None
        self.true_value_from: str | None = None
        if self.table and self.table.explains(buffer):
            self.true_value_from = "transition table"
        elif env:
            restorable = self._can_restore(Simulator(env))
            self.true_value_from = "buffer states" if restorable else "start states"

    def _can_restore(self, simulator: Simulator) -> bool:
        if NOT_RESTORABLE in self.buffer.header.provenance:
            return False
        # Collecting checked only a sample of the rows, and the simulator may have changed since.
        return bool(self.sim_states and simulator.state) and not any(
            first_mismatch(simulator, *self._rows(visible)) for visible in self.sim_states
        )

    def has_fqe(self, update: int, updates: list[int]) -> bool:
        return bool(self.fqe and update in updates[-self.fqe.snapshots :])

    def _rows(self, visible: int) -> tuple[Buffer, Array]:
        numbers = value_rows(visible, self.settings)
        return replace(self.buffer[numbers], sim_state=self.sim_states.get(visible)), numbers

    def evaluate(
        self, policy: Policy | OnnxPolicy, visible: int, with_fqe: bool
    ) -> tuple[Metrics, Pairs]:
        settings, spec = self.settings, self.buffer.header.spec
        act = policy.acting_in(spec, derive_seed("evaluate", settings.seed))
        config = policy.config if isinstance(policy, Policy) else AgentConfig()
        gamma, is_random = config.gamma, isinstance(policy, Policy) and policy.agent.is_random
        rows, numbers = self._rows(visible)
        observations, actions = rows.observation, rows.action
        distance = action_distance(checked(act, observations), actions, spec.action)
        metrics = {"action_distance": float(distance.mean())}
        pairs = {"row": numbers, "action_distance": distance}

        if self.simulators:
            returns = episode_returns(self.simulators, act, settings.episodes, settings.seed)
            metrics |= {"return": float(returns.mean()), "return_se": _standard_error(returns)}
            if self.true_value_from == "transition table":
                values, metrics["extrapolation_error"] = self._exact(
                    act, config, is_random, visible
                )
                pairs["true_value"] = values[observations, actions]
            elif self.true_value_from == "buffer states":
                pairs["true_value"] = values_from_rows(self.simulators, act, gamma, rows, numbers)
            else:
                count, seed = settings.value_pairs, settings.seed
                observations, values = values_from_starts(self.simulators, act, gamma, count, seed)
                actions, pairs = act(observations), {"true_value": values}
        if isinstance(policy, Policy) and policy.agent.estimates:
            pairs["value_estimate"] = critic_values(policy, spec, observations, actions).astype(
                np.float64
            )
            if not np.isfinite(pairs["value_estimate"]).all():
                raise DivergedError("the critic's estimates are not finite")
        if self.fqe and with_fqe:
            fitted = HeldOutFit(act, gamma, self.buffer.head(visible), self.fqe, settings.seed)
            pairs["fqe_pair_value"] = fitted.value(observations, actions)
            metrics |= self._fqe_metrics(fitted, act, gamma)
        return metrics | _pair_metrics(pairs), pairs

    def _exact(
        self, act: Act, config: AgentConfig, is_random: bool, visible: int
    ) -> tuple[Array, float]:
        assert self.table
        table, start = self.table
        world, gamma = FiniteMDP.from_table(table), config.gamma
        states, choices = world.rewards.shape
        chances = np.eye(choices)[act(np.arange(states))]
        if is_random:
            chances[:] = 1 / choices
        initial_value = getattr(config, "initial_value", 0.0)
        seen = FiniteMDP.from_buffer(self.buffer[:visible], initial_value)
        return world.values(chances, gamma), extrapolation_error(world, seen, chances, gamma, start)

    def _fqe_metrics(self, fitted: HeldOutFit, act: Act, gamma: float) -> Metrics:
        metrics = {"fqe_value": fitted.start_value(), "fqe_td_error": fitted.held_out_td_error()}
        if self.simulators:
            count, seed = self.settings.episodes, self.settings.seed
            values = values_from_starts(self.simulators, act, gamma, count, seed)[1]
            metrics["true_start_value"] = float(values.mean())
        return metrics


def critic_values(policy: Policy, spec: Spec, observations: Array, actions: Array) -> Array:
    if policy.spec == spec or not (policy.spec.observation.features and spec.observation.features):
        return policy.encoded_value(
            observations, action_codes(labelled(actions, spec.action), policy.spec.action)
        )
    return policy.value(decode(observations, spec.observation), labelled(actions, spec.action))


def _pair_metrics(pairs: Pairs) -> Metrics:
    names = ("value_estimate", "true_value", "fqe_pair_value")
    metrics = {name: float(pairs[name].mean()) for name in names if name in pairs}
    if "true_value" in pairs:
        metrics["true_value_se"] = _standard_error(pairs["true_value"])
    if "true_value" in pairs and "value_estimate" in pairs:
        error = pairs["value_estimate"] - pairs["true_value"]
        metrics |= {
            "value_bias": float(error.mean()),
            "value_bias_se": _standard_error(error),
            "value_error_sd": float(error.std()),
            "rank_correlation": rank_correlation(pairs["value_estimate"], pairs["true_value"]),
        }
    return metrics


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.nan
