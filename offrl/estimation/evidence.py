"""Runs every estimator that a log allows on each policy, with the checks on each."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offrl.core.buffer import Array, action_distance
from offrl.estimation import importance
from offrl.estimation.coverage import Coverage
from offrl.estimation.dynamics import Dynamics
from offrl.estimation.encoding import Encoding
from offrl.estimation.fqe import FittedQ
from offrl.estimation.logs import NOTHING, Figure, Logs, jackknife
from offrl.estimation.propensities import fitted_propensities
from offrl.estimation.settings import FQESettings
from offrl.estimation.simulation import Replay, replay, simulate
from offrl.estimation.tabular import TabularDynamics
from offrl.policies.snapshots import State
from offrl.simulators.exploration import Act

_FQE = FQESettings(hidden=(64, 64), lr=2e-3, tau=0.1)
_PART = 8192


class Evidence(NamedTuple):
    figures: dict[str, Figure]  # by estimator, each with the error that it sees in itself
    outside: float  # the share of the policy's steps that are unlike any in the log
    replay: Replay
    action_distance: float = np.nan
    logged_by_fqe: Array = NOTHING.mean
    effective_size: float = np.nan


class Estimators:
    """Those of one log. Its model is fitted when it is first needed, unless it is given."""

    def __init__(self, logs: Logs, model: State | None = None) -> None:
        self.logs, self.encoding, self._model = logs, Encoding(logs.buffer), model

    @cached_property
    def dynamics(self) -> Dynamics:
        kind = TabularDynamics if self.logs.is_tabular else Dynamics
        return kind(self.logs, self.encoding, self._model and self._model.arrays)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.logs, self.encoding)

    @cached_property
    def replayed(self) -> Replay:
        if self._model:
            return Replay(*self._model.metadata["replay"])
        return replay(self.logs, self.dynamics)

    def model(self) -> State:
        return State(self.dynamics.weights(), {"replay": self.replayed})

    def by_model(
        self, acts: Sequence[Act], effort: float = 1.0, needs_values: bool = True
    ) -> Iterator[Evidence]:
        """With that share of the usual number of episodes."""
        played = simulate(self.logs, self.dynamics, acts, effort, needs_values)
        figures = [one.figure for one in played]
        if isinstance(self.dynamics, TabularDynamics):
            others = simulate(self.logs, self.dynamics.unshrunk(), acts, effort, needs_values)
            figures = list(map(_between, figures, (one.figure for one in others), strict=True))
        for figure, (_, states, actions) in zip(figures, played, strict=True):
            outside = self.coverage.share_outside(states, actions)
            yield Evidence({"model": figure}, outside, self.replayed)

    def by_all(self, acts: Sequence[Act], needs_values: bool = True) -> Iterator[Evidence]:
        """Without `needs_values`, FQE is left out wherever it says nothing of the return."""
        logs, buffer = self.logs, self.logs.buffer
        can_sample = logs.spec.action.discrete and not logs.is_unbroken
        if not (needs_values or can_sample or logs.is_unbroken or logs.ends_soon):
            yield from (evidence for act in acts for evidence in self.by_model([act], 1.0, False))
            return
        # A policy that fails does so here, before the long fits.
        chosen = [_on_all(act, buffer.observation) for act in acts]
        chosen_next = [_on_next(logs, act, own) for act, own in zip(acts, chosen, strict=True)]
        critics = _Critics(
            logs, self.encoding, [*chosen, buffer.action], [*chosen_next, _logged_next(logs)]
        )
        logged_by_fqe, propensity = critics.figure(len(acts)).mean, buffer.propensity
        if can_sample and propensity is None:
            propensity = fitted_propensities(logs, self.encoding)

        for number, act in enumerate(acts):
            (evidence,), size = self.by_model([act], 1.0, needs_values), np.nan
            figures = evidence.figures | {"fqe": critics.figure(number)}
            if can_sample and propensity is not None:
                matches = chosen[number] == buffer.action
                ratios = importance.running_ratios(logs, matches, propensity)
                figures["sampling"] = importance.weighted_sampling(logs, ratios)
                figures["doubly_robust"] = importance.doubly_robust(
                    logs, ratios, *critics.residuals(number)
                )
                size = importance.effective_size(logs, ratios)
            distance = action_distance(chosen[number], buffer.action, logs.spec.action).mean()
            yield Evidence(
                figures, evidence.outside, self.replayed, float(distance), logged_by_fqe, size
            )


def _between(first: Figure, second: Figure) -> Figure:
    apart = (second.mean - first.mean) / 2
    return Figure(first.mean + apart, (first.error + second.error) / 2 + np.abs(apart))


def _on_all(act: Act, observations: Array) -> Array:
    return np.concatenate(
        [act(observations[at : at + _PART]) for at in range(0, len(observations), _PART)]
    )


def _on_next(logs: Logs, act: Act, chosen: Array) -> Array:
    """Within an episode, the next observation is the next row's. None follows a termination."""
    following, buffer = np.roll(chosen, -1, axis=0), logs.buffer
    if (cut := buffer.ends & ~buffer.terminated).any():
        following[cut] = _on_all(act, buffer.next_observation[cut])
    return following


def _logged_next(logs: Logs) -> Array:
    return logs.buffer.action[np.arange(len(logs.buffer)) + ~logs.buffer.ends]


class _Critics:
    """Two for each policy, on the two halves of the episodes."""

    def __init__(
        self, logs: Logs, encoding: Encoding, chosen: list[Array], chosen_next: list[Array]
    ) -> None:
        self.logs, self.chosen, self.chosen_next, self.halves = (
            logs,
            chosen,
            chosen_next,
            logs.folds(2),
        )
        # An undiscounted critic is defined only where every episode terminates, and converges
        # only if they do so soon.
        self.has_return = logs.ends_soon
        gamma = logs.gamma if self.has_return else min(logs.gamma, 1 - 1 / logs.horizon)
        self.gammas = [gamma, 1.0 if self.has_return else gamma]
        twice = [actions for actions in chosen_next for _ in self.halves]
        rows = np.tile(~self.halves, (len(chosen), 1))
        # A reward must travel back over as many steps as it counts for.
        steps = 1 / (1 - max(self.gammas) * (1 - logs.buffer.terminated.mean()))
        settings = _FQE.model_copy(update={"updates": int(np.clip(200 * steps, 500, 6000))})
        self.fitted = FittedQ(logs.buffer, encoding, twice, rows, self.gammas, settings, logs.seed)

    def _value(self, policy: int, half: int, observations: Array, actions: Array) -> Array:
        values = self.fitted.value(2 * policy + half, observations, actions)
        if self.logs.is_unbroken:
            return values * [1, 1 - self.gammas[1]]
        return values * [1, 1 if self.has_return else np.nan]

    def figure(self, policy: int) -> Figure:
        rows = self.logs.starts(20_000)
        pairs = self.logs.buffer.observation[rows], self.chosen[policy][rows]
        means = np.array([self._value(policy, half, *pairs).mean(0) for half in range(2)])
        return Figure(means.mean(0), jackknife(means))

    def residuals(self, policy: int) -> tuple[Array, Array]:
        """Each row's V(s) and TD error, from the critic that never saw it. Only where the policy
        takes the logged action does the error count, and there Q(s, a) is V(s)."""
        buffer, (values, errors) = self.logs.buffer, np.zeros((2, len(self.logs.buffer), 2))
        for half, rows in enumerate(self.halves):
            values[rows] = self._value(
                policy, half, buffer.observation[rows], self.chosen[policy][rows]
            )
            after = self._value(
                policy, half, buffer.next_observation[rows], self.chosen_next[policy][rows]
            )
            errors[rows] = np.outer(~buffer.terminated[rows], self.gammas) * after - values[rows]
        return values, errors + buffer.reward[:, None]
