"""Gradient steps, target networks and TD targets."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from offrl.core.agent import Batch
from offrl.engine.fused import adam_step, lerp_all


class TrainingOnly(nn.Module):
    """State that a checkpoint needs and a snapshot does not."""


class Adam(TrainingOnly):
    """Adam as a module, so that its moments move and are saved with the agent."""

    steps: Tensor

    def __init__(self, network: nn.Module, rate: float, weight_decay: float = 0.0) -> None:
        super().__init__()
        self.weights = tuple(network.parameters())
        self.rate, self.weight_decay = rate, weight_decay
        self.means, self.squares = (
            nn.ParameterList(nn.Parameter(torch.zeros_like(w), False) for w in self.weights)
            for _ in range(2)
        )
        self.register_buffer("steps", torch.zeros(()))

    def minimise(self, loss: Tensor, rate_factor: Tensor | None = None) -> None:
        """One step on this network alone: no gradient is computed for any other."""
        gradients = torch.autograd.grad(loss, self.weights)
        rate = self.rate if rate_factor is None else self.rate * rate_factor
        with torch.no_grad():
            moments = list(self.means), list(self.squares)
            adam_step(
                self.weights, gradients, *moments, self.steps.add_(1), rate, self.weight_decay
            )


class Target(TrainingOnly):
    """A frozen copy of a network, which follows it slowly. It is always in evaluation mode."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
        self.followed = (online,)  # in a tuple, or it would be saved as a part of this module

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """target ← τ·online + (1 − τ)·target, for weights and statistics such as BatchNorm's."""
        (online,) = self.followed
        lerp_all(list(self.network.parameters()), list(online.parameters()), tau)
        for own, theirs in zip(self.network.buffers(), online.buffers(), strict=True):
            if own.is_floating_point():
                own.lerp_(theirs, tau)
            else:
                own.copy_(theirs)


def td_target(batch: Batch, gamma: float, next_value: Tensor) -> Tensor:
    """y = r + γ·(1 − terminated)·V(s′)"""
    if next_value.shape != batch.reward.shape:
        raise ValueError(f"next values must be [batch], got {tuple(next_value.shape)}")
    return torch.addcmul(batch.reward, 1 - batch.terminated, next_value.detach(), value=gamma)


def td_loss(batch: Batch, value: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The critics' mean squared errors, summed, and the first one's error on each row."""
    if value.shape[-1:] != target.shape or value.dim() > 2:
        raise ValueError(f"values must be [batch] or [members, batch], got {tuple(value.shape)}")
    error = value - target
    if error.dim() == 1:
        return batch.mean(error.square()), error.detach()
    return batch.mean(error.square().sum(0)), error[0].detach()
