"""SAC: Haarnoja et al., Soft Actor-Critic Algorithms and Applications (2018).

    y = r + γ·(1 − terminated)·[minⱼ Q′ⱼ(s′, a′) − α·log π(a′|s′)], a′ ~ π(·|s′)
    π maximises minⱼ Qⱼ(s, a) − α·log π(a|s), and α holds its entropy at a target

It gathers data with samples, and is evaluated with its mean.
"""

from torch import Tensor

from offrl.algorithms.families.soft_actor import SoftActor, SoftActorConfig
from offrl.blocks.learning import td_loss, td_target
from offrl.core.agent import Batch, Losses, Noise


class SAC(SoftActor):
    Config = SoftActorConfig
    estimates = "the stochastic policy's value plus its entropy bonus"

    def critic_losses(self, batch: Batch, noise: Noise) -> tuple[Losses, Tensor]:
        target = td_target(batch, self.gamma, self.soft_value(batch.next_observation, noise))
        loss, td_error = td_loss(batch, self.critics(batch.observation, batch.action), target)
        return {"critic_loss": loss}, td_error
