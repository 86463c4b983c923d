"""One snapshot's return, and its critic's estimates set against what they should be."""

import math
from dataclasses import replace

import numpy as np

from pipeline.core.buffer import Array, Buffer, action_distance
from pipeline.core.errors import DivergedError
from pipeline.core.plans import EvaluateSettings, FQESettings
from pipeline.core.settings import derive_seed
from pipeline.envs.rollouts import Act, Arena, checked
from pipeline.envs.simulator import Simulator
from pipeline.experiment.acting import actor, episode_returns
from pipeline.experiment.finite_mdp import FiniteMDP, extrapolation_error
from pipeline.experiment.fqe import FittedQ
from pipeline.experiment.policy import Policy
from pipeline.experiment.true_values import values_from_rows, values_from_starts

Metrics = dict[str, float]
Pairs = dict[str, Array]


def value_rows(visible: int, settings: EvaluateSettings) -> Array:
    """The rows at which values are compared: the same for every agent and seed."""
    rng = np.random.default_rng(derive_seed("value rows", settings.seed))
    return np.sort(rng.choice(visible, min(settings.value_pairs, visible), replace=False))


class Evaluator:
    def __init__(self, settings: EvaluateSettings, buffer: Buffer, has_sim_states: bool) -> None:
        self.settings, self.buffer = settings, buffer
        env = buffer.header.spec.env
        self.arena = Arena(env) if env else None
        self.fqe = settings.fqe or (None if env else FQESettings())
        simulator = Simulator(env) if env else None
        self.table = simulator.transition_table() if simulator else None
        self.true_value_from: str | None = None
        if self.table:
            self.true_value_from = "transition table"
        elif simulator:
            restorable = has_sim_states and simulator.state
            self.true_value_from = "buffer states" if restorable else "start states"

    def evaluate(
        self, policy: Policy, visible: int, sim_states: Array | None, with_fqe: bool
    ) -> tuple[Metrics, Pairs]:
        """`sim_states` belong to the `value_rows` among the `visible` first rows."""
        settings, gamma = self.settings, policy.config.gamma
        act = actor(policy, derive_seed("evaluate", settings.seed))
        numbers = value_rows(visible, settings)
        rows = replace(self.buffer[numbers], sim_state=sim_states)
        observations, actions = rows.observation, rows.action
        distance = action_distance(checked(act, observations), actions, policy.spec.action)
        metrics = {"action_distance": float(distance.mean())}
        pairs = {"row": numbers, "action_distance": distance}

        if self.arena:
            returns = episode_returns(self.arena, act, settings.episodes, settings.seed)
            metrics |= {"return": float(returns.mean()), "return_se": _standard_error(returns)}
            if self.true_value_from == "transition table":
                values, metrics["extrapolation_error"] = self._exact(policy, visible)
                pairs["true_value"] = values[observations, actions]
            elif self.true_value_from == "buffer states":
                pairs["true_value"] = values_from_rows(self.arena, act, gamma, rows, numbers)
            else:
                count, seed = settings.value_pairs, settings.seed
                observations, values = values_from_starts(self.arena, act, gamma, count, seed)
                actions, pairs = act(observations), {"true_value": values}
        if policy.agent.estimates:
            pairs["value_estimate"] = policy.value(observations, actions).astype(np.float64)
            if not np.isfinite(pairs["value_estimate"]).all():
                raise DivergedError("the critic's estimates are not finite")
        if self.fqe and with_fqe:
            fitted = FittedQ(act, gamma, self.buffer.head(visible), self.fqe, settings.seed)
            pairs["fqe_pair_value"] = fitted.value(observations, actions)
            metrics |= self._fqe_metrics(fitted, act, gamma)
        return metrics | _pair_metrics(pairs), pairs

    def _exact(self, policy: Policy, visible: int) -> tuple[Array, float]:
        assert self.table
        table, start = self.table
        world, gamma = FiniteMDP.from_table(table), policy.config.gamma
        states, choices = world.rewards.shape
        chances = np.eye(choices)[policy.act(np.arange(states))]
        if policy.agent.is_random:
            chances[:] = 1 / choices
        initial_value = getattr(policy.config, "initial_value", 0.0)
        seen = FiniteMDP.from_buffer(self.buffer[:visible], initial_value)
        return world.values(chances, gamma), extrapolation_error(world, seen, chances, gamma, start)

    def _fqe_metrics(self, fitted: FittedQ, act: Act, gamma: float) -> Metrics:
        metrics = {"fqe_value": fitted.start_value(), "fqe_td_error": fitted.held_out_td_error()}
        if self.arena:
            count, seed = self.settings.episodes, self.settings.seed
            values = values_from_starts(self.arena, act, gamma, count, seed)[1]
            metrics["true_start_value"] = float(values.mean())
        return metrics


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


def rank_correlation(first: Array, second: Array) -> float:
    """Spearman's ρ. Importing scipy.stats for it would cost each job most of a second."""
    ranks = []
    for values in (first, second):
        _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            return math.nan
        ranks.append((counts.cumsum() - counts / 2)[group])
    return float(np.corrcoef(*ranks)[0, 1])
