"""Fitted Q evaluation: Le, Voloshin and Yue, Batch Policy Learning under Constraints (ICML 2019).

Fresh critics learn a fixed policy's value from the buffer alone:

    y = r + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, π(s′))

Departures: soft targets take the place of rounds of regression. And a plain critic would repeat the
extrapolation error of the policy that it judges, and rank the worst first; so there are two, with
layer norm, the lower one counts, and values are clipped to what the data's rewards could add up to.
"""

import math

import numpy as np
import torch
from torch import Tensor

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import TwinCritic, one_hot
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.engine.numerics import drawing_from
from offrl.evaluation.settings import FQESettings
from offrl.policies.scaling import Scaling
from offrl.simulators.exploration import Act
from offrl.simulators.rollouts import checked
from offrl.training.learner import Learner

_MOST_SCORED_ROWS = 100_000


class _Critic(Agent):
    def __init__(self, settings: FQESettings, data: Buffer, gamma: float) -> None:
        spec = data.header.spec
        super().__init__(settings, spec)
        self.tau, self.gamma, self.space = settings.tau, gamma, spec.action
        self.lowest = min(0.0, float(data.reward.min())) / (1 - gamma)
        self.highest = max(0.0, float(data.reward.max())) / (1 - gamma)
        # The network's output is in units of a typical value, whatever the rewards' units.
        typical_reward = float(np.abs(data.reward).mean()) or 1.0
        self.unit = typical_reward / math.sqrt(1 - gamma)
        self.twins = TwinCritic(spec.pair_size, settings.hidden, layer_norm=True)
        self.target, self.adam = Target(self.twins), Adam(self.twins, settings.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        next_action = self._encode(batch.extras["next_action"])
        next_value = self.unit * self.target(batch.next_observation, next_action).amin(0)
        target = td_target(batch, self.gamma, next_value.clamp(self.lowest, self.highest))
        loss, _ = td_loss(batch, self._values(batch.observation, batch.action), target)
        # The rate falls to zero, so that the last few batches do not decide the answer.
        self.adam.minimise(loss / self.unit**2, rate_factor=torch.as_tensor(1 - batch.progress))
        self.target.follow(self.tau)
        return Update({"loss": loss})

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._values(observation, action).amin(0)

    def _values(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.unit * self.twins(observation, self._encode(action))

    def _encode(self, action: Tensor) -> Tensor:
        return one_hot(action, self.space.size) if self.space.discrete else action


def split_by_episode(buffer: Buffer, held_out: float, seed: int) -> Array:
    """A mask of the held-out rows: whole episodes, and never all of them."""
    episode = np.cumsum(buffer.ends) - buffer.ends
    episodes = int(episode[-1]) + 1
    count = min(math.ceil(held_out * episodes), episodes - 1)
    rng = np.random.default_rng(derive_seed("held out", seed))
    return np.isin(episode, rng.choice(episodes, count, replace=False))


class FittedQ:
    """The value of the policy `act`, fitted on all but the held-out episodes."""

    def __init__(
        self, act: Act, gamma: float, buffer: Buffer, settings: FQESettings, seed: int
    ) -> None:
        self.act, self.gamma, self.buffer = act, gamma, buffer
        self.held_out = split_by_episode(buffer, settings.held_out, seed)
        data = buffer[~self.held_out]
        self.scaling = Scaling(buffer.header.spec, AgentConfig(normalize_rewards=False))
        self.scaling.fit(data)
        with drawing_from(torch.Generator().manual_seed(derive_seed("fqe weights", seed))):
            self.critic = _Critic(settings, data, gamma)
        learner = Learner(
            self.critic,
            AgentConfig(batch_size=settings.batch_size),
            self.scaling,
            data,
            updates=settings.updates,
            seed=derive_seed("fqe", seed),
            device=torch.device("cpu"),
            next_action=checked(act, data.next_observation),
        )
        learner.set_visible(len(data))
        with learner.running():
            for update in range(1, settings.updates + 1):
                learner.update(update)
                if update % 1000 == 0:
                    learner.take_losses()

    @torch.inference_mode()
    def value(self, observations: Array, actions: Array) -> Array:
        inputs = self.scaling.observation(torch.tensor(observations))
        values = self.critic.value(inputs, self.scaling.action(torch.tensor(actions)))
        return values.clamp(self.critic.lowest, self.critic.highest).double().numpy()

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
