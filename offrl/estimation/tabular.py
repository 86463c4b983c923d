"""The learned simulators for discrete states and actions: each replays a logged transition."""

import numpy as np
import torch
from torch import Tensor

from offrl.core.agent import Noise
from offrl.estimation.dynamics import Dynamics

# A pair's own rows are mixed with this many from its state, whatever their actions.
_PRIOR_ROWS = 2


class TabularDynamics(Dynamics):
    def fit(self) -> None:
        members, rows = np.nonzero(~self.folds)
        keys = self._keys(torch.from_numpy(members), self.states[rows], self.actions[rows])
        self.keys, order = keys.sort(stable=True)
        self.rows = torch.from_numpy(rows)[order]

    def _keys(self, members: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        seen, done = self.encoding.spec.observation, self.encoding.spec.action
        return (
            (members * seen.size + states[..., 0].long() - seen.start) * done.size
            + actions
            - done.start
        )

    def step(self, states: Tensor, actions: Tensor, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
        keys = self._keys(torch.arange(len(states))[:, None], states, actions)
        seen, done = self.encoding.spec.observation.size, self.encoding.spec.action.size
        # The rows of the pair, of its state, and of the whole member: [3, members, batch].
        widths = torch.tensor([1, done, seen * done])[:, None, None]
        first = torch.searchsorted(self.keys, keys // widths * widths)
        counts = torch.searchsorted(self.keys, (keys // widths + 1) * widths) - first
        choice, place = noise.uniform(2, keys.shape[1], dtype=torch.float64)
        level = (choice * (counts[0] + _PRIOR_ROWS) >= counts[0]).long() + (counts[1] == 0)
        picked = first.gather(0, level[None])[0] + (place * counts.gather(0, level[None])[0]).long()
        rows = self.rows[picked]
        return self.next_states[rows], self.rewards[rows], self.terminated[rows].float()
