"""Discrete CQL: Kumar et al., Conservative Q-Learning for Offline Reinforcement Learning
(NeurIPS 2020). Double DQN, pushed down at all allowed actions and up at the data's:

    y = r + γ·(1 − terminated)·Q′(s′, argmaxₐ Q(s′, a))
    Q minimises (Q(s, a) − y)² + α·[log Σₐ exp Q(s, ·) − Q(s, a)]

Departures: the authors' Atari agent learns quantiles, and this one their mean. The usual α of 1
holds the policy to the logger's where gains are noisy and late; 0.1 fails on narrow data.
"""

from torch import Tensor

from offrl.blocks.discrete import pick
from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import MLP
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import BatchSize, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class DiscreteCQL(Agent):
    class Config(AgentConfig):
        hidden: Widths = (256, 256)
        batch_size: BatchSize = 256
        lr: Positive = 3e-4
        tau: Fraction = 0.005
        alpha: NonNegative = 0.3

    actions = "discrete"
    estimates = "a lower bound on the policy's value"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.q = MLP(spec.observation.size, config.hidden, spec.action.size)
        self.q_target, self.adam = Target(self.q), Adam(self.q, config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state, next_state = self.config, batch.observation, batch.next_observation

        target = td_target(
            batch, config.gamma, pick(self.q_target(next_state), self.act(next_state))
        )
        values = self.q(state)
        value = pick(values, batch.action)
        critic_loss, td_error = td_loss(batch, value, target)
        conservative = config.alpha * batch.mean(self.masked(values, state).logsumexp(-1) - value)
        self.adam.minimise(critic_loss + conservative)

        self.q_target.follow(config.tau)
        return Update({"critic_loss": critic_loss, "conservative_loss": conservative}, td_error)

    def act(self, observation: Tensor) -> Tensor:
        return self.masked(self.q(observation), observation).argmax(-1)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation), action)
