"""Batch-constrained Q-learning, from the BCQ paper. The maximum runs only over the data's pairs:

    Q(s, a) ← Q(s, a) + α·[r + γ·(1 − terminated)·max_{a′: (s′, a′) ∈ B} Q(s′, a′) − Q(s, a)]

A pair counts as in B once it has been sampled, so a growing buffer's future stays unseen.
"""

from torch import Tensor

from offrl.algorithms.families.tabular import TableConfig, TabularAgent
from offrl.blocks.learning import td_target
from offrl.core.agent import Batch, Noise, Update
from offrl.core.spaces import Spec


class BCQL(TabularAgent):
    Config = TableConfig

    def __init__(self, config: TableConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.gamma = config.gamma

    def update(self, batch: Batch, noise: Noise) -> Update:
        # Where no action is in B, `act` gives one that was never updated: the initial Q.
        next_value = self.value(batch.next_observation, self.act(batch.next_observation))
        error = self.q.learn(batch, td_target(batch, self.gamma, next_value))
        return Update({"critic_loss": batch.mean(error.square())}, error)

    def act(self, observation: Tensor) -> Tensor:
        values = self.q(observation).masked_fill(~self.q.visited(observation), -1e29)
        return self.masked(values, observation).argmax(-1)
