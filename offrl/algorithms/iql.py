"""IQL: Kostrikov, Nair and Levine, Offline Reinforcement Learning with Implicit Q-Learning
(ICLR 2022). No critic is ever asked about an action outside the data:

    V minimises |τ − 1(u < 0)|·u², with u = minⱼ Q′ⱼ(s, a) − V(s)
    π maximises min(exp(β·u), 100)·log π(a|s), at a rate that falls as a cosine
    each Qⱼ minimises (r + γ·(1 − terminated)·V(s′) − Qⱼ(s, a))²
"""

import math

import torch
from torch import Tensor, nn

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import Actor, Critic, TwinCritic
from offrl.blocks.stochastic import gaussian_log_density
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import BatchSize, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class GaussianActor(Actor):
    """A mean in [-1, 1], and a spread that does not depend on the state."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], outputs: int) -> None:
        super().__init__(inputs, hidden, outputs)
        self.log_std = nn.Parameter(torch.zeros(outputs))

    def log_density(self, observation: Tensor, action: Tensor) -> Tensor:
        log_std = self.log_std.clamp(-5, 2)
        return gaussian_log_density((action - self(observation)) / log_std.exp(), log_std)


class IQL(Agent):
    class Config(AgentConfig):
        hidden: Widths = (256, 256)
        batch_size: BatchSize = 256
        lr: Positive = 3e-4
        tau: Fraction = 0.005
        expectile: Fraction = 0.7
        beta: NonNegative = 3.0
        max_weight: Positive = 100.0

    estimates = "the value of taking an upper expectile of the data's actions"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.actor = GaussianActor(spec.observation.size, config.hidden, spec.action.size)
        self.state_critic = Critic(spec.observation.size, config.hidden)
        self.critics = TwinCritic(spec.pair_size, config.hidden)
        self.critics_target = Target(self.critics)
        self.actor_adam = Adam(self.actor, config.lr)
        self.state_critic_adam = Adam(self.state_critic, config.lr)
        self.critics_adam = Adam(self.critics, config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state, action = self.config, batch.observation, batch.action
        value = self.critics_target(state, action).amin(0)

        gap = value - self.state_critic(state)
        value_loss = batch.mean((config.expectile - (gap < 0).float()).abs() * gap.square())
        self.state_critic_adam.minimise(value_loss)

        advantage = value - self.state_critic(state).detach()
        weight = (config.beta * advantage).exp().clamp(max=config.max_weight)
        policy_loss = -batch.mean(weight * self.actor.log_density(state, action))
        cosine = (1 + torch.as_tensor(math.pi * batch.progress).cos()) / 2
        self.actor_adam.minimise(policy_loss, rate_factor=cosine)

        target = td_target(batch, config.gamma, self.state_critic(batch.next_observation))
        critic_loss, td_error = td_loss(batch, self.critics(state, action), target)
        self.critics_adam.minimise(critic_loss)

        self.critics_target.follow(config.tau)
        losses = {"value_loss": value_loss, "policy_loss": policy_loss, "critic_loss": critic_loss}
        return Update(losses, td_error)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics.first(observation, action)
