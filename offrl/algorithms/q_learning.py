"""Tabular Q-learning: Watkins and Dayan, Q-Learning (Machine Learning, 1992).

    Q(s, a) ← Q(s, a) + α·[r + γ·(1 − terminated)·maxₐ′ Q(s′, a′) − Q(s, a)]

It can take DQN's other two targets, with a target table.
"""

from offrl.algorithms.families.tabular import TableConfig, TabularAgent
from offrl.blocks.discrete import TargetConfig, TargetKind, bootstrap
from offrl.blocks.learning import Target, td_target
from offrl.core.agent import Batch, Losses, Noise, Update
from offrl.core.spaces import Spec


class QLearning(TabularAgent):
    class Config(TableConfig, TargetConfig):
        target: TargetKind = "plain"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config, self.delay = config, config.target_period or 1
        self.q_target = Target(self.q)

    def update(self, batch: Batch, noise: Noise) -> Update:
        next_value = bootstrap(
            self.config, self.q, self.q_target, batch.next_observation, self.masked
        )
        error = self.q.learn(batch, td_target(batch, self.config.gamma, next_value))
        return Update({"critic_loss": batch.mean(error.square())}, error)

    def delayed_update(self, batch: Batch, noise: Noise) -> Losses:
        self.q_target.follow(self.config.target_step)
        return {}
