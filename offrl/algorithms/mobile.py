"""MOBILE: Sun et al., Model-Bellman Inconsistency for Model-based Offline Reinforcement Learning
(ICML 2023). SAC on short rollouts in learned models, less how much they disagree about the value:

    y = r − λ·stdₘ V(sₘ′) + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, a′), a′ ~ π(·|s′)

sₘ′ is the next state in model m, V(s) = minⱼ Q′ⱼ(s, π(s)), and a real row has no penalty.

Departures: the authors average V over ten draws in each model. Here the models share one draw, and
π gives its mean. Targets are not clipped at 0, since rewards may be negative. The five models are
the estimators' kind, and learn termination too. A rollout ends where it leaves the logged range,
and only the latest are kept.
"""

import torch
from torch import Tensor

from offrl.algorithms.families.soft_actor import SoftActor, SoftActorConfig
from offrl.blocks.learning import td_loss, td_target
from offrl.core.agent import Batch, Losses, ModelRollouts, Noise
from offrl.core.settings import NonNegative, Positive
from offrl.core.spaces import Spec


class MOBILE(SoftActor):
    class Config(SoftActorConfig, ModelRollouts):
        initial_temperature: Positive = 0.2
        penalty: NonNegative = 1.5

    estimates = "the stochastic policy's value in its own model, less a penalty"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.penalty = config.penalty

    def critic_losses(self, batch: Batch, noise: Noise) -> tuple[Losses, Tensor]:
        next_state, by_model = batch.next_observation, batch.extras["model_observations"]
        with torch.no_grad():
            spread = self.critics_target(by_model, self.actor(by_model)).amin(0).std(-1)
            next_value = self.critics_target(next_state, self.actor.sample(next_state, noise)[0])
        penalty = self.penalty * spread
        target = td_target(batch, self.gamma, next_value.amin(0)) - penalty
        loss, td_error = td_loss(batch, self.critics(batch.observation, batch.action), target)
        return {"critic_loss": loss, "penalty": penalty.mean()}, td_error
