"""VAE-BC, a baseline of the BCQ paper: BCQ's generative model alone, acting with one sample."""

import torch
from torch import Tensor

from offrl.blocks.learning import Adam
from offrl.blocks.vae import ActionVAE, VAEConfig
from offrl.core.agent import Agent, Batch, Noise, Update
from offrl.core.spaces import Spec


class VAEBC(Agent):
    Config = VAEConfig
    estimates = None
    acting_latent: Tensor

    def __init__(self, config: VAEConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.vae = ActionVAE(config, spec)
        self.adam = Adam(self.vae, config.vae_lr)
        # Drawn once, so that evaluation, reloads and exports are one deterministic policy.
        self.register_buffer("acting_latent", torch.randn(self.vae.latent_size))

    def update(self, batch: Batch, noise: Noise) -> Update:
        loss = self.vae.loss(batch, noise)
        self.adam.minimise(loss)
        return Update({"vae_loss": loss})

    def act(self, observation: Tensor) -> Tensor:
        return self.vae.decode(observation, self.acting_latent.expand(observation.shape[0], -1))
