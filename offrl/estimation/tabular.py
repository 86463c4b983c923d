"""The learned simulators for discrete states and actions: each replays a logged transition."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from offrl.core.agent import Noise
from offrl.core.buffer import Array
from offrl.estimation.dynamics import Dynamics, Outcome
from offrl.estimation.logs import Logs


class TabularDynamics(Dynamics):
    """A pair's own rows are mixed with `prior_rows` from its state, whatever their actions. Else a
    policy that had learned the log's luck would be paid for it again."""

    def fit(self, logs: Logs) -> None:
        self.prior_rows = _best_prior_rows(logs)
        members, rows = map(torch.from_numpy, np.nonzero(~self.folds))
        keys = self._keys(members, self.states[rows], self.actions[rows])
        self.keys, order = keys.sort(stable=True)
        self.rows = rows[order]

    def unshrunk(self) -> Self:
        """Shrinking hides real differences too. The truth is likely to lie between the two."""
        other = copy.copy(self)
        other.prior_rows = min(self.prior_rows, 1)
        return other

    def _keys(self, members: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        seen, done = self.encoding.spec.observation, self.encoding.spec.action
        return (
            (members * seen.size + states[..., 0].long() - seen.start) * done.size
            + actions
            - done.start
        )

    def step(self, states: Tensor, actions: Tensor, noise: Noise) -> Outcome:
        keys = self._keys(torch.arange(len(states))[:, None], states, actions)
        seen, done = self.encoding.spec.observation.size, self.encoding.spec.action.size
        # The rows of the pair, of its state, and of the whole member: [3, members, batch].
        widths = torch.tensor([1, done, seen * done])[:, None, None]
        first = torch.searchsorted(self.keys, keys // widths * widths)
        counts = torch.searchsorted(self.keys, (keys // widths + 1) * widths) - first
        choice, place = noise.uniform(2, keys.shape[1], dtype=torch.float64)
        level = (choice * (counts[0] + self.prior_rows) >= counts[0]).long() + (counts[1] == 0)
        picked = first.gather(0, level[None])[0] + (place * counts.gather(0, level[None])[0]).long()
        rows = self.rows[picked]
        return Outcome(self.next_states[rows], self.rewards[rows], self.terminated[rows].float())


def _best_prior_rows(logs: Logs) -> float:
    """The count with which the other rows best predict each row's r + γ·V(s′)."""
    buffer, seen, done = logs.buffer, logs.spec.observation, logs.spec.action
    states, following = buffer.observation - seen.start, buffer.next_observation - seen.start
    pairs, values = states * done.size + buffer.action - done.start, np.zeros(seen.size)
    visits = np.bincount(states, minlength=seen.size).clip(1)
    for _ in range(100):
        targets = buffer.reward + logs.gamma * ~buffer.terminated * values[following]
        values = np.bincount(states, targets, seen.size) / visits

    def others(keys: Array) -> tuple[Array, Array]:
        return np.bincount(keys, targets)[keys] - targets, np.bincount(keys)[keys] - 1

    (total, count), (state_total, state_count) = others(pairs), others(states)
    prior = state_total / state_count.clip(1)
    return min(
        (2.0**power for power in range(-6, 15)),
        key=lambda rows: np.square((total + rows * prior) / (count + rows) - targets).sum(),
    )
