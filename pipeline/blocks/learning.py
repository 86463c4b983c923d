"""Gradient steps, target networks and TD targets."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.core.agent import Batch


class TrainingOnly(nn.Module):
    """State that a checkpoint needs and a snapshot does not."""


class Adam(TrainingOnly):
    """torch's fused Adam as a module, so that its moments move and are saved with the agent."""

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
        with torch.no_grad():
            torch._fused_adam_(
                self.weights,
                [gradient.contiguous() for gradient in gradients],
                list(self.means),
                list(self.squares),
                [],
                [self.steps.add_(1)] * len(self.weights),
                lr=self.rate if rate_factor is None else self.rate * rate_factor,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


class Target(TrainingOnly):
    """A frozen copy of a network, which follows it slowly."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        self.followed = tuple(online.parameters())

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """target ← τ·online + (1 − τ)·target"""
        torch._foreach_lerp_(list(self.network.parameters()), self.followed, tau)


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
