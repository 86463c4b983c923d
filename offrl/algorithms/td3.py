"""TD3: Fujimoto, van Hoof and Meger, Addressing Function Approximation Error in Actor-Critic
Methods (ICML 2018).

    y = r + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, π′(s′) + clipped noise)
    at every second update, π maximises Q₁(s, π(s))
"""

from torch import Tensor

from offrl.algorithms.families.twin_delayed import TwinDelayed, TwinDelayedConfig
from offrl.core.agent import Batch


class TD3(TwinDelayed):
    Config = TwinDelayedConfig

    def policy_loss(self, batch: Batch, action: Tensor) -> Tensor:
        return -self.critics.first(batch.observation, action)
