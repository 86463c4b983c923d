import torch
from torch import Tensor, nn

from offrl.blocks.networks import MLP, Actor
from offrl.core.agent import AgentConfig, Batch, Noise
from offrl.core.settings import Count, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class VAEConfig(AgentConfig):
    vae_hidden: Widths = (750, 750)
    vae_lr: Positive = 1e-3
    latent_size: Count | None = None  # twice the action size
    latent_clip: NonNegative = 0.5
    kl_weight: NonNegative = 0.5


class ActionVAE(nn.Module):
    """BCQ's generative model: a VAE of the data's actions, conditioned on the observation."""

    def __init__(self, config: VAEConfig, spec: Spec) -> None:
        super().__init__()
        hidden = config.vae_hidden
        self.latent_size = config.latent_size or 2 * spec.action.size
        self.kl_weight, self.latent_clip = config.kl_weight, config.latent_clip
        self.encoder = MLP(spec.pair_size, hidden, 2 * self.latent_size)
        self.decoder = Actor(spec.observation.size + self.latent_size, hidden, spec.action.size)

    def loss(self, batch: Batch, noise: Noise) -> Tensor:
        mean, log_std = self.encoder(batch.observation, batch.action).chunk(2, dim=-1)
        log_std = log_std.clamp(-4, 15)
        std = log_std.exp()
        decoded = self.decoder(batch.observation, mean + std * noise.normal(*mean.shape))
        reconstruction = (decoded - batch.action).square().mean(-1)
        kl = (0.5 * (mean.square() + std.square() - 1) - log_std).mean(-1)
        return batch.mean(reconstruction + self.kl_weight * kl)

    @torch.no_grad()
    def decode(self, observation: Tensor, latent: Tensor) -> Tensor:
        """The action for a standard normal latent, clipped so that it stays a likely one."""
        return self.decoder(observation, latent.clamp(-self.latent_clip, self.latent_clip))

    def sample(self, observation: Tensor, noise: Noise) -> Tensor:
        return self.decode(observation, noise.normal(*observation.shape[:-1], self.latent_size))
