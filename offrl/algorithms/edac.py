"""EDAC: An et al., Uncertainty-Based Offline Reinforcement Learning with Diversified Q-Ensemble
(NeurIPS 2021). SAC with the lowest of N critics, which are pushed to disagree off the data:

    α holds π's entropy at a target, and then π maximises minⱼ Qⱼ(s, ã) − α·log π(ã|s)
    y = r + γ·(1 − terminated)·[minⱼ Q′ⱼ(s′, a′) − α·log π(a′|s′)], a′ ~ π(·|s′)
    the critics minimise Σⱼ (Qⱼ(s, a) − y)² + η/(N − 1)·Σᵢ≠ⱼ cos(∇ₐQᵢ(s, a), ∇ₐQⱼ(s, a))

η = 0 is SAC-N. Departures: α and π share one sample, and layers start as torch's own do.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field

from offrl.algorithms.families.soft_actor import SoftActor, SoftActorConfig
from offrl.blocks.learning import td_loss, td_target
from offrl.core.agent import Batch, Noise, Update
from offrl.core.settings import Count, NonNegative, Widths
from offrl.core.spaces import Spec


class EDAC(SoftActor):
    class Config(SoftActorConfig):
        hidden: Widths = (256, 256, 256)
        critics: Annotated[Count, Field(ge=2, le=500)] = 10
        eta: NonNegative = 1.0

    estimates = "a lower bound on the stochastic policy's value plus its entropy bonus"

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec, config.critics)
        self.config = config

    def update(self, batch: Batch, noise: Noise) -> Update:
        n, eta, state = self.config.critics, self.config.eta, batch.observation

        sampled, log_density = self.actor.sample(state, noise)
        self.temperature.tune(batch, log_density)
        alpha = self.temperature()
        policy_loss = batch.mean(alpha * log_density - self.policy_value(batch, sampled))
        self.actor_adam.minimise(policy_loss)

        target = td_target(batch, self.gamma, self.soft_value(batch.next_observation, noise))
        actions = batch.action.repeat(n, 1, 1).requires_grad_()
        values = self.critics.each(state.expand(n, -1, -1), actions).squeeze(-1)
        critic_loss, td_error = td_loss(batch, values, target)
        losses = {"critic_loss": critic_loss, "policy_loss": policy_loss, "temperature": alpha}
        if eta:
            (slopes,) = torch.autograd.grad(values.sum(), actions, create_graph=True)
            units = F.normalize(slopes, dim=-1, eps=1e-10)
            cosines = units.sum(0).square().sum(-1) - units.square().sum((0, -1))
            losses["diversity_loss"] = batch.mean(cosines) / (n - 1)
        self.critics_adam.minimise(critic_loss + eta * losses.get("diversity_loss", 0))

        self.critics_target.follow(self.tau)
        return Update(losses, td_error)
