"""Discrete BCQ: Fujimoto, Conti, Ghavamzadeh and Pineau, Benchmarking Batch Deep Reinforcement
Learning Algorithms (2019). Double DQN, kept to the actions that an imitator G finds likely:

    a′ = argmax of Q(s′, a) over those a with G(a|s′) / max G(·|s′) > threshold
    y = r + γ·(1 − terminated)·Q′(s′, a′)
"""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from offrl.blocks.discrete import best_allowed, pick
from offrl.blocks.learning import Adam, Target, td_target
from offrl.blocks.networks import MLP
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import BatchSize, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class DiscreteBCQ(Agent):
    class Config(AgentConfig):
        hidden: Widths = (256, 256)
        batch_size: BatchSize = 64
        lr: Positive = 3e-4
        tau: Fraction = 0.005
        threshold: Annotated[Fraction, Field(lt=1)] = 0.3
        logit_penalty: NonNegative = 0.01

    actions = "discrete"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.q = MLP(spec.observation.size, config.hidden, spec.action.size)
        self.imitator = MLP(spec.observation.size, config.hidden, spec.action.size)
        self.q_target = Target(self.q)
        self.adam = Adam(nn.ModuleList([self.q, self.imitator]), config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state, next_state = self.config, batch.observation, batch.next_observation

        next_value = pick(self.q_target(next_state), self.act(next_state))
        target = td_target(batch, config.gamma, next_value)
        value, logits = self.value(state, batch.action), self.imitator(state)
        critic_loss = batch.mean(F.smooth_l1_loss(value, target, reduction="none"))
        imitation_loss = -batch.mean(pick(self.masked(logits, state).log_softmax(-1), batch.action))
        penalty = config.logit_penalty * batch.mean(logits.square().mean(-1))
        loss = critic_loss + imitation_loss + penalty
        self.adam.minimise(loss)

        self.q_target.follow(config.tau)
        losses = {"loss": loss, "critic_loss": critic_loss, "imitation_loss": imitation_loss}
        return Update(losses, value.detach() - target)

    def act(self, observation: Tensor) -> Tensor:
        logits = self.masked(self.imitator(observation), observation)
        likely = (logits - logits.amax(-1, keepdim=True)).exp() > self.config.threshold
        return best_allowed(self.q(observation), likely)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation), action)
