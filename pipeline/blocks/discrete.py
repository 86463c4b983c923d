"""Choosing among discrete actions, and tables of their values."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from pipeline.blocks.networks import one_hot
from pipeline.core.agent import Agent, AgentConfig, Batch
from pipeline.core.settings import BatchSize, Count, Fraction, Positive, Real
from pipeline.core.spaces import Spec


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """Of `values` [..., actions], those at `actions` [...]."""
    return values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def best_allowed(values: Tensor, allowed: Tensor) -> Tensor:
    return values.masked_fill(~allowed, -math.inf).argmax(-1)


TargetKind = Literal["plain", "target_network", "double"]


class TargetConfig(AgentConfig):
    target: TargetKind = "target_network"
    tau: Fraction = 0.005
    target_period: Count | None = None  # copy the target this often, instead of moving it by τ

    @property
    def target_step(self) -> float:
        """The share of the way that the target moves, each time that it does."""
        return 1.0 if self.target_period else self.tau


def bootstrap(config: TargetConfig, online: nn.Module, target: nn.Module, state: Tensor) -> Tensor:
    """The next state's value: one network chooses the action, and one values it."""
    values = (online if config.target == "plain" else target)(state)
    return pick(values, online(state).argmax(-1)) if config.target == "double" else values.amax(-1)


class TableConfig(AgentConfig):
    batch_size: BatchSize = 32
    initial_value: Real = 0.0
    # A pair's n-th step has the rate lr / n^lr_decay, a Robbins-Monro one for a decay above 0.5.
    lr: Positive = 1.0
    lr_decay: Fraction = 0.6


class QTable(nn.Module):
    """Takes one-hot states, like the networks."""

    visits: Tensor

    def __init__(self, config: TableConfig, spec: Spec) -> None:
        super().__init__()
        self.rate, self.decay = config.lr, config.lr_decay
        shape = spec.observation.size, spec.action.size
        self.values = nn.Parameter(torch.full(shape, config.initial_value), requires_grad=False)
        self.register_buffer("visits", torch.zeros(shape, dtype=torch.float64))

    def forward(self, state: Tensor) -> Tensor:
        return state @ self.values

    def visited(self, state: Tensor) -> Tensor:
        return state @ self.visits.float() > 0

    def learn(self, batch: Batch, target: Tensor, rows: Tensor | None = None) -> Tensor:
        """Q ← Q + α·(y − Q), on all rows or those with a 1 in `rows`. Returns the TD errors."""
        error = pick(self(batch.observation), batch.action) - target
        taken = one_hot(batch.action, self.values.shape[1])
        taken = taken if rows is None else taken * rows.unsqueeze(1)
        weighted = error if batch.weight is None else error * batch.weight
        counts = batch.observation.T @ taken
        rate = (self.rate / self.visits.add_(counts).clamp(min=1) ** self.decay).float()
        # A pair that fills the batch moves at most all the way to its mean target.
        step = rate / (rate * counts).clamp(min=1)
        self.values.sub_(step * (batch.observation.T @ (taken * weighted.unsqueeze(1))))
        return error


class TabularAgent(Agent):
    """One greedy table. A subclass gives its update."""

    actions = "discrete"
    observations = "discrete"

    def __init__(self, config: TableConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.q = QTable(config, spec)

    def act(self, observation: Tensor) -> Tensor:
        return self.q(observation).argmax(-1)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation), action)
