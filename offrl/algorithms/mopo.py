"""MOPO: Yu et al., Model-based Offline Policy Optimization (NeurIPS 2020).

SAC on short rollouts from logged states in learned models, which pay less where they are unsure:

    y = r − λ·u(s, a) + γ·(1 − terminated)·[minⱼ Q′ⱼ(s′, a′) − α·log π(a′|s′)]

u is the largest of the models' ‖σ(s, a)‖, and 0 for a real row.

Departures: σ is in standard deviations of the features, and u is divided by its mean over the log,
so that λ does not depend on units. The five models are the estimators' kind, and learn termination
too. A rollout ends where it leaves the logged range, and only the latest are kept.
"""

from torch import Tensor

from offrl.algorithms.families.soft_actor import SoftActor, SoftActorConfig
from offrl.blocks.learning import td_loss, td_target
from offrl.core.agent import Batch, Losses, ModelRollouts, Noise
from offrl.core.settings import NonNegative, Positive
from offrl.core.spaces import Spec


class MOPO(SoftActor):
    class Config(SoftActorConfig, ModelRollouts):
        initial_temperature: Positive = 0.2
        penalty: NonNegative = 0.3

    estimates = "the stochastic policy's value in its own model, less a penalty"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.penalty = config.penalty

    def critic_losses(self, batch: Batch, noise: Noise) -> tuple[Losses, Tensor]:
        target = td_target(batch, self.gamma, self.soft_value(batch.next_observation, noise))
        penalty = self.penalty * batch.extras["uncertainty"]
        loss, td_error = td_loss(
            batch, self.critics(batch.observation, batch.action), target - penalty
        )
        return {"critic_loss": loss, "penalty": penalty.mean()}, td_error
