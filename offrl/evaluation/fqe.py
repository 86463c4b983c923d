"""One policy's `fqe_*` metrics: a critic fitted on all but some held-out episodes."""

import math

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.estimation.encoding import Encoding
from offrl.estimation.fqe import FittedQ
from offrl.estimation.settings import FQESettings
from offrl.simulators.exploration import Act
from offrl.simulators.rollouts import checked

_MOST_SCORED_ROWS = 100_000


def split_by_episode(buffer: Buffer, held_out: float, seed: int) -> Array:
    """A mask of the held-out rows: whole episodes, and never all of them."""
    episode = np.cumsum(buffer.ends) - buffer.ends
    episodes = int(episode[-1]) + 1
    count = min(math.ceil(held_out * episodes), episodes - 1)
    rng = np.random.default_rng(derive_seed("held out", seed))
    return np.isin(episode, rng.choice(episodes, count, replace=False))


class HeldOutFit:
    def __init__(
        self, act: Act, gamma: float, buffer: Buffer, settings: FQESettings, seed: int
    ) -> None:
        self.act, self.gamma, self.buffer = act, gamma, buffer
        self.held_out = split_by_episode(buffer, settings.held_out, seed)
        data = buffer[~self.held_out]
        following, rows = checked(act, data.next_observation), np.ones((1, len(data)), bool)
        self.critic = FittedQ(data, Encoding(data), [following], rows, [gamma], settings, seed)

    def value(self, observations: Array, actions: Array) -> Array:
        return self.critic.value(0, observations, actions)[:, 0]

    def start_value(self) -> float:
        """The policy's mean value over the logged start states."""
        starts = self.buffer.observation[_thinned(self.buffer.episode_starts())]
        return float(self.value(starts, self.act(starts)).mean())

    def held_out_td_error(self) -> float:
        """The root mean square TD error on episodes that the fit never saw."""
        if not self.held_out.any():
            return math.nan
        rows = self.buffer[_thinned(np.flatnonzero(self.held_out))]
        following = self.value(rows.next_observation, self.act(rows.next_observation))
        target = rows.reward + self.gamma * ~rows.terminated * following
        return float(np.sqrt(np.mean((self.value(rows.observation, rows.action) - target) ** 2)))


def _thinned(rows: Array) -> Array:
    return rows[:: math.ceil(len(rows) / _MOST_SCORED_ROWS)]
