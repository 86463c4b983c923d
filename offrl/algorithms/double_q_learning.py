"""Van Hasselt, Double Q-Learning (NeurIPS 2010). A coin gives each row to one of two tables,
which chooses the next action and lets the other value it:

    y_A = r + γ·(1 − terminated)·Q_B(s′, argmaxₐ Q_A(s′, a))

Both tables draw on the same buffer, so they share its luck: what is removed is the bias from the
noise of the updates, not that from the buffer's finite size.
"""

from torch import Tensor

from offrl.algorithms.families.tabular import QTable, TableConfig, TabularAgent
from offrl.blocks.discrete import pick
from offrl.blocks.learning import td_target
from offrl.core.agent import Batch, Noise, Update
from offrl.core.spaces import Spec


class DoubleQLearning(TabularAgent):
    Config = TableConfig

    def __init__(self, config: TableConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.gamma, self.other = config.gamma, QTable(config, spec)

    def update(self, batch: Batch, noise: Noise) -> Update:
        next_state = batch.next_observation
        first, second = self.q(next_state), self.other(next_state)
        first_choice, second_choice = (
            self.masked(q, next_state).argmax(-1) for q in (first, second)
        )
        heads = (noise.uniform(len(batch.reward)) < 0.5).float()
        first_target = td_target(batch, self.gamma, pick(second, first_choice))
        second_target = td_target(batch, self.gamma, pick(first, second_choice))
        error = heads * self.q.learn(batch, first_target, heads)
        error += (1 - heads) * self.other.learn(batch, second_target, 1 - heads)
        return Update({"critic_loss": batch.mean(error.square())}, error)

    def act(self, observation: Tensor) -> Tensor:
        return self.masked(self.q(observation) + self.other(observation), observation).argmax(-1)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q(observation) + self.other(observation), action) / 2
