"""DQN: Mnih et al., Human-Level Control through Deep Reinforcement Learning (Nature 2015), with
the double target of van Hasselt, Guez and Silver (AAAI 2016).

    y = r + γ·(1 − terminated)·Q_value(s′, argmaxₐ Q_choose(s′, a))

A continuous action is cut into `bins` levels in each dimension, as in the BCQ paper. Each
dimension has a head of its own, and the value that is trained is the mean of the heads' values.
The defaults are that paper's shared ones, not those for Atari.
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from offrl.blocks.discrete import TargetConfig, bootstrap, pick
from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import MLP
from offrl.core.agent import Agent, Batch, Losses, Noise, Update
from offrl.core.settings import Count, Positive, Widths
from offrl.core.spaces import Spec


class Heads(MLP):
    """Values shaped [heads, batch, choices]."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], heads: int, choices: int) -> None:
        super().__init__(inputs, hidden, heads * choices)
        self.heads, self.choices = heads, choices

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return super().forward(*inputs).view(-1, self.heads, self.choices).transpose(0, 1)


class DQN(Agent):
    class Config(TargetConfig):
        hidden: Widths = (400, 300)
        lr: Positive = 1e-3
        bins: Annotated[Count, Field(ge=2, le=1000)] = 10

    actions = "any"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config, self.discrete = config, spec.action.discrete
        self.delay = config.target_period or 1
        shape = (1, spec.action.size) if self.discrete else (spec.action.size, config.bins)
        self.q = Heads(spec.observation.size, config.hidden, *shape)
        self.q_target, self.adam = Target(self.q), Adam(self.q, config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        next_state = batch.next_observation
        next_value = bootstrap(self.config, self.q, self.q_target, next_state, self.masked).mean(0)
        target = td_target(batch, self.config.gamma, next_value)
        loss, td_error = td_loss(batch, self.value(batch.observation, batch.action), target)
        self.adam.minimise(loss)
        return Update({"critic_loss": loss}, td_error)

    def delayed_update(self, batch: Batch, noise: Noise) -> Losses:
        self.q_target.follow(self.config.target_step)
        return {}

    def act(self, observation: Tensor) -> Tensor:
        choices = self.masked(self.q(observation), observation).argmax(-1)
        return choices[0] if self.discrete else choices.t() * 2 / (self.config.bins - 1) - 1

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation), self._choices(action)).mean(0)

    def _choices(self, action: Tensor) -> Tensor:
        """[heads, batch]: the action itself, or the nearest level in each dimension."""
        if self.discrete:
            return action.unsqueeze(0)
        return ((action.t().clamp(-1, 1) + 1) * (self.config.bins - 1) / 2).round().long()
