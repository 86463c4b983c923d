"""CQL(H): Kumar et al., Conservative Q-Learning for Offline Reinforcement Learning (NeurIPS 2020).

SAC's actor, with critics that are pushed down at all actions and up at the data's:

    y = r + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, a′), a′ ~ π(·|s′)
    each Qⱼ minimises (Qⱼ(s, a) − y)² + w·[log ∫ exp Qⱼ(s, ·) − Qⱼ(s, a)]

The integral is importance-sampled from a uniform, from π(·|s) and from π(·|s′). Departures from
the authors' code: w is fixed, with no Lagrange form, and the actor has no cloning warm-up.
"""

import math

import torch
from torch import Tensor

from pipeline.blocks.learning import td_loss, td_target
from pipeline.blocks.networks import repeated
from pipeline.blocks.soft_actor import SoftActor, SoftActorConfig
from pipeline.core.agent import Batch, Losses, Noise
from pipeline.core.settings import Count, NonNegative, Positive, Widths
from pipeline.core.spaces import Spec


class CQL(SoftActor):
    class Config(SoftActorConfig):
        hidden: Widths = (256, 256, 256)
        actor_lr: Positive = 1e-4
        conservative_weight: NonNegative = 5.0
        action_samples: Count = 10

    estimates = "a lower bound on the policy's value"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config

    def critic_losses(self, batch: Batch, noise: Noise) -> tuple[Losses, Tensor]:
        state, next_state, n = batch.observation, batch.next_observation, self.config.action_samples
        with torch.no_grad():
            here, here_density = self.actor.sample(state, noise, n)
            there, there_density = self.actor.sample(next_state, noise, n)
            uniform = 2 * noise.uniform(*here.shape) - 1
            uniform_density = torch.full_like(here_density, -here.shape[-1] * math.log(2))
            next_value = self.critics_target(next_state, there[:, 0]).amin(0)

        value = self.critics(state, batch.action)
        loss, td_error = td_loss(batch, value, td_target(batch, self.gamma, next_value))

        sampled = self.critics(repeated(state, 3 * n), torch.cat([uniform, here, there], dim=1))
        log_density = torch.cat([uniform_density, here_density, there_density], dim=1)
        log_integral = (sampled - log_density).logsumexp(-1) - math.log(3 * n)
        conservative = self.config.conservative_weight * batch.mean((log_integral - value).sum(0))
        return {"critic_loss": loss, "conservative_loss": conservative}, td_error
