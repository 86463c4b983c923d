"""What CQL and Cal-QL share: critics that are pushed down at all actions and up at the data's.

Departures from the authors' code: w is fixed, with no Lagrange form. The cloning term stands in for
their cloning warm-up, which is longer than a default run; σ² is the batch's mean squared gap, so
the term binds on an expert's data and all but vanishes on varied data. And the entropy target is
low: an actor that must be noisier than its data backs up the very actions that are pushed down, and
values fall without end.
"""

import math

import torch
from torch import Tensor

from offrl.algorithms.families.soft_actor import SoftActor, SoftActorConfig
from offrl.blocks.learning import td_loss, td_target
from offrl.blocks.networks import repeated
from offrl.core.agent import Batch, Losses, Noise
from offrl.core.settings import Count, NonNegative, Positive, Real
from offrl.core.spaces import Spec


class ConservativeConfig(SoftActorConfig):
    actor_lr: Positive = 1e-3
    target_entropy: Real = -3.0
    conservative_weight: NonNegative = 5.0
    action_samples: Count = 2
    cloning_weight: NonNegative = 0.002


class Conservative(SoftActor):
    def __init__(self, config: ConservativeConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config

    def penalised(self, batch: Batch, values: Tensor) -> Tensor:
        """What is pushed down, of values [2, batch, 3n]: n uniform actions, then the policy's."""
        raise NotImplementedError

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
        log_integral = (self.penalised(batch, sampled) - log_density).logsumexp(-1) - math.log(
            3 * n
        )
        conservative = self.config.conservative_weight * batch.mean((log_integral - value).sum(0))
        return {"critic_loss": loss, "conservative_loss": conservative}, td_error

    def policy_value(self, batch: Batch, action: Tensor) -> Tensor:
        gap = (self.actor(batch.observation) - batch.action).square()
        cloning = gap.sum(-1) / (gap.detach().mean() + 1e-3) ** 2
        return super().policy_value(batch, action) - self.config.cloning_weight * cloning
