"""Schaul et al., Prioritized Experience Replay (ICLR 2016).

Row i is drawn with probability pᵢ ∝ (|δᵢ| + ε)^α, and weighted by (N·pᵢ)^−β over the batch's
largest such weight. With the buffer's largest instead, one well-fitted row would shrink every step.
"""

import math

import torch
from torch import Tensor

from offrl.core.agent import Noise, Prioritization
from offrl.training.uniform import UniformSampler

# A kernel call costs more than scanning a node, so the tree is wide and has few levels.
FAN_OUT = 32
ROOT_FAN_OUT = 1024


class PrioritizedSampler(UniformSampler):
    highest: Tensor
    tree: (
        Tensor  # level after level, each node the sum of those below it; a row not yet visible is 0
    )

    def __init__(self, capacity: int, settings: Prioritization) -> None:
        super().__init__()
        self.settings = settings
        depth = max(0, math.ceil(math.log(capacity / ROOT_FAN_OUT, FAN_OUT)))
        top = math.ceil(capacity / FAN_OUT**depth)
        self.sizes = [top * FAN_OUT**level for level in range(depth + 1)]
        self.register_buffer("highest", torch.ones(()))
        self.register_buffer("tree", torch.zeros(sum(self.sizes)))

    def set_visible(self, rows: int) -> None:
        new = torch.arange(int(self.visible), rows, device=self.visible.device)
        for part in new.split(65_536):
            self._assign(part, self.highest.expand(len(part)))
        super().set_visible(rows)

    def draw(self, count: int, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor | None]:
        levels = self.tree.split(self.sizes)
        # Each level has a draw of its own, in (0, 1], so rounding cannot lead into an empty node.
        shares = 1 - noise.uniform(len(levels), count, 1)
        totals = _running_totals(levels[0])
        nodes = torch.searchsorted(totals, shares[0, :, 0] * totals[-1])
        for level, share in zip(levels[1:], shares[1:], strict=True):
            totals = _running_totals(_children(level, nodes))
            child = torch.searchsorted(totals, share * totals[:, -1:])
            nodes = child.squeeze(1).add(nodes, alpha=FAN_OUT)
        priorities = levels[-1].index_select(0, nodes)
        if not self.settings.beta:
            return nodes, None
        beta = self.settings.beta + (1 - self.settings.beta) * progress
        return nodes, (priorities.amin() / priorities) ** beta

    def learn_from(self, rows: Tensor, td_error: Tensor) -> None:
        # A diverging critic must not break the tree before the run is stopped.
        error = td_error.abs().nan_to_num(1e20, posinf=1e20).clamp(min=self.settings.floor)
        priorities = (error + self.settings.epsilon) ** self.settings.alpha
        torch.maximum(self.highest, priorities.amax(), out=self.highest)
        self._assign(rows, priorities)

    def _assign(self, nodes: Tensor, priorities: Tensor) -> None:
        *upper, below = self.tree.split(self.sizes)
        # A row drawn twice keeps its larger priority, whichever write a device makes last.
        below.scatter_reduce_(0, nodes, priorities, "amax", include_self=False)
        for level in reversed(upper):
            nodes = nodes // FAN_OUT
            level.scatter_(0, nodes, _children(below, nodes).sum(1))
            below = level


def _running_totals(priorities: Tensor) -> Tensor:
    """They rise only at nodes with a priority. A GPU's sums alone may also rise by rounding."""
    return (priorities.cumsum(-1) * priorities.sign()).cummax(-1).values


def _children(level: Tensor, nodes: Tensor) -> Tensor:
    return level.view(-1, FAN_OUT).index_select(0, nodes)
