from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from offrl.engine.kernels import WIDE, Kernel, linear


class MLP(nn.Module):
    """A ReLU network over its concatenated inputs, each shaped [..., size]."""

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], outputs: int, *, layer_norm: bool = False
    ) -> None:
        super().__init__()
        sizes = (inputs, *hidden, outputs)
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in hidden if layer_norm)
        self.kernel: Kernel = "float32"

    def forward(self, *inputs: Tensor) -> Tensor:
        first, *later = cast(list[nn.Linear], self.layers)
        x = _first_layer(first, *inputs)
        for depth, layer in enumerate(later):
            x = self.norms[depth](x.relu_()) if self.norms else x.relu_()
            x = linear(
                x, layer.weight, layer.bias, "float32" if layer is later[-1] else self.kernel
            )
        return x.view(*inputs[-1].shape[:-1], x.shape[-1])


def _first_layer(layer: nn.Linear, observation: Tensor, *others: Tensor) -> Tensor:
    is_repeated = observation.dim() == 3 and observation.stride(1) == 0
    if not is_repeated or len(others) != 1 or observation.requires_grad:
        x = torch.cat([observation, *others], -1) if others else observation
        return linear(x if x.dim() == 2 else x.reshape(-1, x.shape[-1]), layer.weight, layer.bias)
    # A `repeated` observation's share is computed once for all of its candidates.
    (candidates,), size = others, observation.shape[-1]
    shared = linear(observation[:, 0], layer.weight[:, :size], layer.bias)
    return (candidates @ layer.weight[:, size:].t()).add_(shared.unsqueeze(1)).flatten(0, 1)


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
        return torch.stack([self.first(observation, action), self.second(observation, action)])


def repeated(rows: Tensor, times: int) -> Tensor:
    """[batch, size] as [batch, times, size]: a row for each of its candidates."""
    return rows.unsqueeze(1).expand(-1, times, -1)


def one_hot(codes: Tensor, size: int) -> Tensor:
    """Unlike torch's own, it does not read the values, so it can be replayed."""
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
