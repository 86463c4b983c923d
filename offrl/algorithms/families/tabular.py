"""What the tabular algorithms share: a table of values, and its learning rule."""

import torch
from torch import Tensor, nn

from offrl.blocks.discrete import pick
from offrl.blocks.networks import one_hot
from offrl.core.agent import Agent, AgentConfig, Batch
from offrl.core.settings import BatchSize, Flag, Fraction, Positive, Real
from offrl.core.spaces import Spec


class TableConfig(AgentConfig):
    batch_size: BatchSize = 32
    # A table learns the same at any scale, and `initial_value` is in the rewards' own units.
    normalize_rewards: Flag = False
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
        return self.masked(self.q(observation), observation).argmax(-1)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation), action)
