"""Uniformly random actions: the behavior behind "random" datasets, and the lowest baseline."""

import torch
from torch import Tensor

from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.spaces import Spec


class Random(Agent):
    actions = "any"
    estimates = None
    is_random = True

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.space = spec.action

    def update(self, batch: Batch, noise: Noise) -> Update:
        return Update({})

    def act(self, observation: Tensor) -> Tensor:
        if self.space.discrete:
            return observation.new_zeros(observation.shape[0], dtype=torch.long)
        return observation.new_zeros(observation.shape[0], self.space.size)
