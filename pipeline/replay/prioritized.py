"""Schaul et al., Prioritized Experience Replay (ICLR 2016).

Row i is drawn with probability pᵢ ∝ (|δᵢ| + ε)^α, and weighted by (N·pᵢ)^−β over the largest
such weight in the buffer.
"""

import math

import torch
from torch import Tensor, nn

from pipeline.core.agent import Noise, Prioritization
from pipeline.replay.uniform import UniformSampler

# A kernel call costs more than scanning a node, so the tree is wide and has few levels.
FAN_OUT = 32
ROOT_FAN_OUT = 1024


class _Level(nn.Module):
    """The sum and the least of the priorities under each node. Unrevealed rows count in neither."""

    sums: Tensor
    minima: Tensor

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(nodes))
        self.register_buffer("minima", torch.full((nodes,), math.inf))


def _children(values: Tensor, nodes: Tensor) -> Tensor:
    return values.view(-1, FAN_OUT).index_select(0, nodes)


class PrioritizedSampler(UniformSampler):
    highest: Tensor

    def __init__(self, capacity: int, settings: Prioritization) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("highest", torch.ones(()))
        depth = max(0, math.ceil(math.log(capacity / ROOT_FAN_OUT, FAN_OUT)))
        top = math.ceil(capacity / FAN_OUT**depth)
        self.levels = [_Level(top * FAN_OUT**below) for below in range(depth + 1)]
        self.tree = nn.ModuleList(self.levels)

    def reveal(self, rows: int) -> None:
        new = torch.arange(int(self.visible), rows, device=self.visible.device)
        for part in new.split(65_536):
            self._assign(part, self.highest.expand(len(part)))
        super().reveal(rows)

    def draw(self, count: int, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor]:
        top, *lower = self.levels
        # Each level has a draw of its own, in (0, 1], so rounding cannot lead into an empty node.
        shares = 1 - noise.uniform(len(self.levels), count, 1)
        totals = top.sums.cumsum(0)
        nodes = torch.searchsorted(totals, shares[0, :, 0] * totals[-1])
        for level, share in zip(lower, shares[1:], strict=True):
            totals = _children(level.sums, nodes).cumsum(1)
            child = torch.searchsorted(totals, share * totals[:, -1:])
            nodes = child.squeeze(1).add(nodes, alpha=FAN_OUT)
        beta = self.settings.beta + (1 - self.settings.beta) * progress
        return nodes, (top.minima.amin() / self.levels[-1].sums.index_select(0, nodes)) ** beta

    def learn_from(self, rows: Tensor, td_error: Tensor) -> None:
        # A diverging critic must not break the tree before the run is stopped.
        error = td_error.abs().nan_to_num(1e20).clamp(max=1e20)
        priorities = (error + self.settings.epsilon) ** self.settings.alpha
        self.highest.clamp_(min=priorities.amax())
        self._assign(rows, priorities)

    def _assign(self, nodes: Tensor, priorities: Tensor) -> None:
        *upper, below = self.levels
        # A row drawn twice keeps its larger priority, whichever write a device makes last.
        below.sums.scatter_reduce_(0, nodes, priorities, "amax", include_self=False)
        below.minima.scatter_(0, nodes, below.sums.index_select(0, nodes))
        for level in reversed(upper):
            nodes = nodes // FAN_OUT
            level.sums.scatter_(0, nodes, _children(below.sums, nodes).sum(1))
            level.minima.scatter_(0, nodes, _children(below.minima, nodes).amin(1))
            below = level
