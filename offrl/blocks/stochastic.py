"""Gaussian policies, and the temperature that holds their entropy up."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from offrl.blocks.learning import Adam
from offrl.blocks.networks import MLP, repeated
from offrl.core.agent import Batch, Noise


def gaussian_log_density(standardised: Tensor, log_std: Tensor) -> Tensor:
    return -(0.5 * standardised.square() + log_std + 0.5 * math.log(2 * math.pi)).sum(-1)


class SquashedGaussian(nn.Module):
    """a = tanh(μ(s) + σ(s)·ε)"""

    def __init__(self, inputs: int, hidden: tuple[int, ...], action_size: int) -> None:
        super().__init__()
        self.network = MLP(inputs, hidden, 2 * action_size)

    def forward(self, observation: Tensor) -> Tensor:
        """The action for ε = 0."""
        return self.network(observation).chunk(2, dim=-1)[0].tanh()

    def sample(self, observation: Tensor, noise: Noise, count: int = 0) -> tuple[Tensor, Tensor]:
        """Actions and their log densities: one for each row, or `count` along a new axis."""
        output = self.network(observation)
        mean, log_std = (repeated(output, count) if count else output).chunk(2, dim=-1)
        log_std, epsilon = log_std.clamp(-20, 2), noise.normal(*mean.shape)
        raw = mean + log_std.exp() * epsilon
        # log(1 − tanh²), in a form that stays finite where tanh saturates
        squeeze = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        return raw.tanh(), gaussian_log_density(epsilon, log_std) - squeeze.sum(-1)


class Temperature(nn.Module):
    """α, tuned to hold the policy's entropy at a target."""

    def __init__(self, target_entropy: float, rate: float, initial: float = 1.0) -> None:
        super().__init__()
        self.target_entropy = target_entropy
        self.log_alpha = nn.Parameter(torch.tensor(math.log(initial)))
        self.adam = Adam(self, rate)

    def forward(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def tune(self, batch: Batch, log_density: Tensor) -> None:
        self.adam.minimise(self.log_alpha * batch.mean(-self.target_entropy - log_density.detach()))
