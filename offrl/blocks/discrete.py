"""Choosing among discrete actions, and the targets of Q-learning."""

import math
from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from offrl.core.agent import AgentConfig
from offrl.core.settings import Count, Fraction


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """Of `values` [..., actions], those at `actions` [...]."""
    return values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def best_allowed(values: Tensor, allowed: Tensor) -> Tensor:
    return values.masked_fill(~allowed, -math.inf).argmax(-1)


Masked = Callable[[Tensor, Tensor], Tensor]
TargetKind = Literal["plain", "target_network", "double"]


class TargetConfig(AgentConfig):
    target: TargetKind = "target_network"
    tau: Fraction = 0.005
    target_period: Count | None = None  # copy the target this often, instead of moving it by τ

    @property
    def target_step(self) -> float:
        """The share of the way that the target moves, each time that it does."""
        return 1.0 if self.target_period else self.tau


def bootstrap(
    config: TargetConfig, online: nn.Module, target: nn.Module, state: Tensor, masked: Masked
) -> Tensor:
    """The next state's value: one network chooses an allowed action, and one values it."""
    values = (online if config.target == "plain" else target)(state)
    scores = online(state) if config.target == "double" else values
    return pick(values, masked(scores, state).argmax(-1))
