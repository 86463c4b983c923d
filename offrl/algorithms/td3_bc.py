"""TD3+BC: Fujimoto and Gu, A Minimalist Approach to Offline Reinforcement Learning (NeurIPS 2021).

TD3 on normalised observations, whose actor also imitates the data:

    π maximises λ·Q₁(s, π(s)) − (π(s) − a)², with λ = α / mean |Q₁|
"""

from torch import Tensor

from offrl.algorithms.families.twin_delayed import TwinDelayed, TwinDelayedConfig
from offrl.core.agent import Batch
from offrl.core.settings import BatchSize, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class TD3BC(TwinDelayed):
    class Config(TwinDelayedConfig):
        hidden: Widths = (256, 256)
        batch_size: BatchSize = 256
        actor_lr: Positive = 3e-4
        critic_lr: Positive = 3e-4
        alpha: NonNegative = 2.5

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.alpha = config.alpha

    def policy_loss(self, batch: Batch, action: Tensor) -> Tensor:
        value = self.critics.first(batch.observation, action)
        scale = self.alpha / value.detach().abs().mean().clamp(min=1e-8)
        return (action - batch.action).square().mean(-1) - scale * value
