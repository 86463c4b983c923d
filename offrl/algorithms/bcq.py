"""BCQ: Fujimoto, Meger and Precup, Off-Policy Deep Reinforcement Learning without Exploration
(ICML 2019). A VAE G proposes actions like the data's, and ξ moves each by at most Φ:

    aᵢ = ξ′(s′, G(s′)), i = 1…n
    y = r + γ·(1 − terminated)·maxᵢ [λ·minⱼ Q′ⱼ(s′, aᵢ) + (1 − λ)·maxⱼ Q′ⱼ(s′, aᵢ)]
    each Qⱼ minimises (Qⱼ(s, a) − y)², then ξ maximises Q₁(s, ξ(s, G(s)))

It acts with the best of several perturbed samples by Q₁.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import MLP, TwinCritic, repeated
from offrl.blocks.vae import ActionVAE, VAEConfig
from offrl.core.agent import Agent, Batch, Losses, Noise, Update
from offrl.core.settings import Count, Flag, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec

Candidates = Annotated[Count, Field(le=10_000)]


class Perturbation(MLP):
    def __init__(self, inputs: int, hidden: tuple[int, ...], outputs: int, phi: float) -> None:
        super().__init__(inputs, hidden, outputs)
        self.phi = phi

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        state, action = inputs
        return (action + self.phi * super().forward(state, action).tanh()).clamp(-1, 1)


class BCQ(Agent):
    class Config(VAEConfig):
        hidden: Widths = (400, 300)
        tau: Fraction = 0.005
        phi: NonNegative = 0.05
        lmbda: Fraction = 0.75
        target_candidates: Candidates = 10
        acting_candidates: Candidates = 10
        actor_lr: Positive = 1e-3
        critic_lr: Positive = 1e-3
        # Not in the paper: fit the VAE first, and decode each row's candidates only once.
        reuse_generative_model: Flag = False
        vae_updates: Count = 15_000

        @property
        def pretraining_updates(self) -> int:
            return self.vae_updates if self.reuse_generative_model else 0

    acting_latents: Tensor

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.vae = ActionVAE(config, spec)
        self.perturbation = Perturbation(
            spec.pair_size, config.hidden, spec.action.size, config.phi
        )
        self.critics = TwinCritic(spec.pair_size, config.hidden)
        self.perturbation_target = Target(self.perturbation)
        self.critics_target = Target(self.critics)
        self.vae_adam = Adam(self.vae, config.vae_lr)
        self.perturbation_adam = Adam(self.perturbation, config.actor_lr)
        self.critics_adam = Adam(self.critics, config.critic_lr)
        # Drawn once, so that evaluation, reloads and exports are one deterministic policy.
        latents = torch.randn(config.acting_candidates, self.vae.latent_size)
        self.register_buffer("acting_latents", latents)

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state = self.config, batch.observation
        next_states = repeated(batch.next_observation, config.target_candidates)

        if config.reuse_generative_model:
            losses = {}
            next_samples = batch.extras["next_samples"]
            sample = best(batch.extras["samples"], noise.uniform(*next_states.shape[:2]))
        else:
            losses = self.pretrain(batch, noise)
            next_samples = self.vae.sample(next_states, noise)
            sample = self.vae.sample(state, noise)

        twins = self.critics_target(
            next_states, self.perturbation_target(next_states, next_samples)
        )
        soft_minimum = config.lmbda * twins.amin(0) + (1 - config.lmbda) * twins.amax(0)
        target = td_target(batch, config.gamma, soft_minimum.amax(-1))
        critic_loss, td_error = td_loss(batch, self.critics(state, batch.action), target)
        self.critics_adam.minimise(critic_loss)

        policy_loss = -batch.mean(self.critics.first(state, self.perturbation(state, sample)))
        self.perturbation_adam.minimise(policy_loss)

        self.critics_target.follow(config.tau)
        self.perturbation_target.follow(config.tau)
        return Update({**losses, "critic_loss": critic_loss, "policy_loss": policy_loss}, td_error)

    def pretrain(self, batch: Batch, noise: Noise) -> Losses:
        vae_loss = self.vae.loss(batch, noise)
        self.vae_adam.minimise(vae_loss)
        return {"vae_loss": vae_loss}

    def annotate(self, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        n = self.config.target_candidates
        return {
            "samples": self.vae.sample(repeated(batch.observation, n), noise),
            "next_samples": self.vae.sample(repeated(batch.next_observation, n), noise),
        }

    def act(self, observation: Tensor) -> Tensor:
        states = repeated(observation, self.config.acting_candidates)
        latents = self.acting_latents.expand(states.shape[0], -1, -1)
        candidates = self.perturbation(states, self.vae.decode(states, latents))
        return best(candidates, self.critics.first(states, candidates))

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics.first(observation, action)


def best(candidates: Tensor, scores: Tensor) -> Tensor:
    """Of each row's candidates [batch, n, size], the one with the highest score [batch, n]."""
    index = scores.argmax(1)[:, None, None].expand(-1, 1, candidates.shape[-1])
    return candidates.gather(1, index).squeeze(1)
