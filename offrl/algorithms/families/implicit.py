"""What IQL and discrete IQL share: all but the form of their Q and their policy."""

import math

import torch
from torch import Tensor, nn

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import Critic
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import BatchSize, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class ImplicitConfig(AgentConfig):
    hidden: Widths = (256, 256)
    batch_size: BatchSize = 256
    lr: Positive = 3e-4
    tau: Fraction = 0.005
    expectile: Fraction = 0.7
    beta: NonNegative = 3.0
    max_weight: Positive = 100.0


class Implicit(Agent):
    estimates = "the value of taking an upper expectile of the data's actions"

    def __init__(
        self, config: ImplicitConfig, spec: Spec, actor: nn.Module, critics: nn.Module
    ) -> None:
        """`critics` gives values [2, batch] for states and actions."""
        super().__init__(config, spec)
        self.config, self.actor, self.critics = config, actor, critics
        self.state_critic = Critic(spec.observation.size, config.hidden)
        self.critics_target = Target(self.critics)
        self.actor_adam = Adam(self.actor, config.lr)
        self.state_critic_adam = Adam(self.state_critic, config.lr)
        self.critics_adam = Adam(self.critics, config.lr)

    def log_density(self, state: Tensor, action: Tensor) -> Tensor:
        raise NotImplementedError

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state, action = self.config, batch.observation, batch.action
        value = self.critics_target(state, action).amin(0)

        gap = value - self.state_critic(state)
        value_loss = batch.mean((config.expectile - (gap < 0).float()).abs() * gap.square())
        self.state_critic_adam.minimise(value_loss)

        advantage = value - self.state_critic(state).detach()
        weight = (config.beta * advantage).exp().clamp(max=config.max_weight)
        policy_loss = -batch.mean(weight * self.log_density(state, action))
        cosine = (1 + torch.as_tensor(math.pi * batch.progress).cos()) / 2
        self.actor_adam.minimise(policy_loss, rate_factor=cosine)

        target = td_target(batch, config.gamma, self.state_critic(batch.next_observation))
        critic_loss, td_error = td_loss(batch, self.critics(state, action), target)
        self.critics_adam.minimise(critic_loss)

        self.critics_target.follow(config.tau)
        losses = {"value_loss": value_loss, "policy_loss": policy_loss, "critic_loss": critic_loss}
        return Update(losses, td_error)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action)[0]
