from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.blocks.kernels import WIDE, Kernel, hidden_linear


class MLP(nn.Module):
    """A ReLU network over its concatenated inputs, with any leading dimensions."""

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], outputs: int, *, layer_norm: bool = False
    ) -> None:
        super().__init__()
        sizes = (inputs, *hidden, outputs)
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in hidden if layer_norm)
        self.kernel: Kernel = "float32"

    def forward(self, *inputs: Tensor) -> Tensor:
        joined = torch.cat(inputs, dim=-1) if len(inputs) > 1 else inputs[0]
        x = joined.flatten(0, -2)
        *hidden, last = self.layers
        for depth, layer in enumerate(hidden):
            x = hidden_linear(self.kernel if depth else "float32", x, layer.weight, layer.bias)
            x = x.relu_()
            if self.norms:
                x = self.norms[depth](x)
        return F.linear(x, last.weight, last.bias).unflatten(0, joined.shape[:-1])


class Actor(MLP):
    """A deterministic policy with actions in [-1, 1]."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(*inputs).tanh()


class Critic(MLP):
    """One number for each row."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], *, layer_norm: bool = False) -> None:
        super().__init__(inputs, hidden, 1, layer_norm=layer_norm)

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(*inputs).squeeze(-1)


class TwinCritic(nn.Module):
    """Two independent critics, whose values are stacked as [2, batch]."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], *, layer_norm: bool = False) -> None:
        super().__init__()
        self.first = Critic(inputs, hidden, layer_norm=layer_norm)
        self.second = Critic(inputs, hidden, layer_norm=layer_norm)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        pair = torch.cat([observation, action], dim=-1)
        return torch.stack([self.first(pair), self.second(pair)])


def repeated(rows: Tensor, times: int) -> Tensor:
    """[batch, size] as [batch, times, size]: a row for each of its candidates."""
    return rows.unsqueeze(1).expand(-1, times, -1)


def one_hot(codes: Tensor, size: int) -> Tensor:
    """Unlike torch's own, it does not read the values, so it can be captured."""
    return (codes.unsqueeze(-1) == torch.arange(size, device=codes.device)).float()


def use_kernel(network: nn.Module, kernel: Kernel) -> Kernel:
    """Applies the kernel, and returns the one in effect: narrow networks stay in plain float32."""
    in_effect: Kernel = "float32"
    for module in network.modules():
        if isinstance(module, MLP):
            module.kernel = kernel
            if any(weight.numel() >= WIDE for weight in module.layers[1:-1].parameters()):
                in_effect = kernel
    return in_effect
