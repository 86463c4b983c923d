"""Fitted Q evaluation: Le, Voloshin and Yue, Batch Policy Learning under Constraints (ICML 2019).

A fresh critic learns each fixed policy's value from the buffer alone:

    y = r + γ·(1 − terminated)·Q′(s′, π(s′))

Departures: soft targets take the place of rounds of regression, and values are clipped to what the
data's rewards could add up to. There is one critic, since the lower of two is biased.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from offrl.core.agent import Noise
from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.estimation.encoding import Encoding, as_states
from offrl.estimation.ensembles import Descent, Ensemble, Rows, take
from offrl.estimation.logs import value_bounds
from offrl.estimation.settings import FQESettings


class FittedQ:
    """A critic for each policy and each set of training rows, with an output for each discount."""

    def __init__(
        self,
        buffer: Buffer,
        encoding: Encoding,
        next_actions: Sequence[Array],
        training_rows: Array,
        gammas: Sequence[float],
        settings: FQESettings,
        seed: int,
    ) -> None:
        """`next_actions` has each critic's for every row. `training_rows` is [critics, rows]."""
        self.encoding, noise = encoding, Noise(derive_seed("fqe", seed))
        self.lowest, self.highest = torch.tensor([value_bounds(buffer, g) for g in gammas]).T
        # The outputs are in units of a typical value, whatever the rewards' units.
        lasting = np.array(gammas) * (1 - buffer.terminated.mean())
        typical_reward = float(np.abs(buffer.reward).mean()) or 1.0
        self.unit = torch.from_numpy(typical_reward / np.sqrt(1 - lasting)).float()
        sizes = (encoding.size, *settings.hidden, len(gammas))
        self.network = Ensemble(len(next_actions), sizes, noise)
        descent = Descent(self.network, settings.lr, settings.updates, settings.tau)

        states, next_states = as_states(buffer.observation), as_states(buffer.next_observation)
        actions, rewards = torch.from_numpy(buffer.action), torch.from_numpy(buffer.reward)[:, None]
        discounts = torch.from_numpy(~buffer.terminated)[:, None] * torch.tensor(gammas)
        following = torch.from_numpy(np.concatenate(next_actions)).to(actions.dtype)
        offsets = len(buffer) * torch.arange(len(next_actions))[:, None]
        sampler = Rows(training_rows, noise)

        def loss() -> Tensor:
            rows = sampler.draw(settings.batch_size)
            after = encoding(take(next_states, rows), take(following, rows + offsets))
            target = take(rewards, rows) + take(discounts, rows) * self._clipped(
                descent.average(after)
            )
            value = self.network(encoding(take(states, rows), take(actions, rows)))
            return (value - target / self.unit).square().mean(1).sum()

        descent.stepper(loss, noise)(settings.updates)

    def _clipped(self, outputs: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(self.unit * outputs, self.lowest), self.highest)

    @torch.no_grad()
    def value(self, critic: int, observations: Array, actions: Array) -> Array:
        """[rows, discounts]"""
        parts = zip(
            as_states(observations).split(16_384), torch.tensor(actions).split(16_384), strict=True
        )
        outputs = [self.network(self.encoding(*part), member=critic) for part in parts]
        return self._clipped(torch.cat(outputs)).double().numpy()
