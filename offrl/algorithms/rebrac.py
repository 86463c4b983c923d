"""ReBRAC: Tarasov et al., Revisiting the Minimalist Approach to Offline Reinforcement Learning
(NeurIPS 2023). Deeper TD3, with layer norm in the critics and two penalties for leaving the data:

    y = r + γ·(1 − terminated)·[minⱼ Q′ⱼ(s′, ã′) − β₂·‖ã′ − a′‖²], a′ the data's next action
    π maximises minⱼ Qⱼ(s, π(s)) / mean |Q| − β₁·‖π(s) − a‖²

The paper tunes β₁ and β₂ for each dataset, over a million updates. Its β₁ of 0.01 for Hopper medium
lets a young critic pull the actor off the data, so the default here is far more cautious.
"""

from torch import Tensor

from offrl.algorithms.families.twin_delayed import TwinDelayed, TwinDelayedConfig
from offrl.core.agent import Batch
from offrl.core.settings import BatchSize, NonNegative, Widths
from offrl.core.spaces import Spec


class ReBRAC(TwinDelayed):
    class Config(TwinDelayedConfig):
        hidden: Widths = (256, 256, 256)
        batch_size: BatchSize = 256
        actor_penalty: NonNegative = 1.0
        critic_penalty: NonNegative = 0.01

    estimates = "the policy's value less a penalty for leaving the data"
    needs_next_action = True

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec, layer_norm=True)
        self.config = config

    def next_value(self, batch: Batch, next_action: Tensor) -> Tensor:
        distance = (next_action - batch.extras["next_action"]).square().sum(-1)
        return super().next_value(batch, next_action) - self.config.critic_penalty * distance

    def policy_loss(self, batch: Batch, action: Tensor) -> Tensor:
        value = self.critics(batch.observation, action).amin(0)
        distance = (action - batch.action).square().sum(-1)
        scale = value.detach().abs().mean().clamp(min=1e-8)
        return self.config.actor_penalty * distance - value / scale
