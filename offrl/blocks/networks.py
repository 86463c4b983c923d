import math
from collections.abc import Callable
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from offrl.engine import kernels
from offrl.engine.kernels import Kernel, linear

# From this width on, it pays to compute a `repeated` observation's share of a layer only once.
_WIDE_OBSERVATION = 48
_PLAIN: tuple[Kernel, Kernel] = "float32", "float32"
_CPU = torch.device("cpu")


class Layer(nn.Module):
    """A weight and a bias, or with a first axis, those of several members."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def of(self, member: int | None) -> tuple[Tensor, Tensor]:
        weight, bias = self._parameters.values()
        assert weight is not None and bias is not None
        return (weight, bias) if member is None else (weight[member], bias[member])


class MLP(nn.Module):
    """A network over its concatenated inputs, each shaped [..., size].

    With `members`, it is that many independent networks, and its result is [members, ..., outputs].
    """

    def __init__(
        self,
        inputs: int,
        hidden: tuple[int, ...],
        outputs: int,
        *,
        layer_norm: bool = False,
        members: int | None = None,
        activation: Callable[[Tensor], Tensor] = F.relu,
    ) -> None:
        super().__init__()
        self.members, self.activation = members, activation
        stack = () if members is None else (members,)

        def drawn(fan_in: int, *shape: int) -> Tensor:  # as torch's own layers are
            return torch.empty(*stack, *shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)

        self.layers = nn.ModuleList(
            Layer(drawn(n, m, n), drawn(n, m)) for n, m in pairwise((inputs, *hidden, outputs))
        )
        self.norms = nn.ModuleList(
            Layer(torch.ones(*stack, n), torch.zeros(*stack, n)) for n in hidden if layer_norm
        )
        self.widest = (members or 1) * max(map(math.prod, pairwise(hidden)), default=0)
        # Of the hidden layers, and of the last one.
        self.kernels = _PLAIN

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        y = self._layers(inputs, member)
        return y.view(*y.shape[:-2], *inputs[-1].shape[:-1], y.shape[-1])

    def each(self, *inputs: Tensor) -> Tensor:
        """For inputs shaped [members, batch, size]: each member on rows of its own."""
        return self._layers(inputs, None, is_shared=False)

    def _layers(
        self, inputs: tuple[Tensor, ...], member: int | None, is_shared: bool = True
    ) -> Tensor:
        # Acting is always in plain float32, so that a policy does not change when it is saved.
        kernel, last_kernel = _PLAIN if torch.is_inference_mode_enabled() else self.kernels
        *hidden, last = (layer.of(member) for layer in cast(list[Layer], self.layers))
        if not hidden:
            return _first_layer(inputs, *last, last_kernel, False, is_shared)
        if kernel == "bfloat16":
            hidden = [(weight.bfloat16(), bias.bfloat16()) for weight, bias in hidden]
        is_relu, norms = self.activation is F.relu, cast(list[Layer], self.norms)
        x = _first_layer(inputs, *hidden[0], kernel, is_relu, is_shared)
        for depth, (weight, bias) in enumerate(hidden):
            x = linear(x, weight, bias, kernel, is_relu) if depth else x
            x = x if is_relu else self.activation(x)
            x = _normalised(x, *norms[depth].of(member)) if norms else x
        return linear(x.float(), *last, last_kernel)


def _first_layer(
    inputs: tuple[Tensor, ...],
    weight: Tensor,
    bias: Tensor,
    kernel: Kernel,
    relu: bool,
    is_shared: bool,
) -> Tensor:
    def layer(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool = False) -> Tensor:
        if is_shared:
            x = x if x.dim() == 2 else x.reshape(-1, x.shape[-1])
            x = x if weight.dim() == 2 else x.expand(len(weight), -1, -1)
        return linear(x.to(weight.dtype), weight, bias, kernel, relu)

    observation, *others = inputs
    size = observation.shape[-1]
    is_repeated = observation.dim() == 3 and observation.stride(1) == 0 and len(others) == 1
    if not is_repeated or size < _WIDE_OBSERVATION or observation.requires_grad:
        return layer(torch.cat(inputs, -1) if others else observation, weight, bias, relu)
    shared = layer(observation[:, 0], weight[..., :size].contiguous(), bias)
    own = layer(others[0], weight[..., size:].contiguous(), None)
    x = (own.unflatten(-2, (-1, observation.shape[1])) + shared.unsqueeze(-2)).flatten(-3, -2)
    return x.relu_() if relu else x


def _normalised(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.dim() == 2:
        return torch.stack([_normalised(*member) for member in zip(x, weight, bias, strict=True)])
    return F.layer_norm(x, weight.shape, weight.to(x.dtype), bias.to(x.dtype))


class Actor(MLP):
    """A deterministic policy with actions in [-1, 1]."""

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return super().forward(*inputs, member=member).tanh()


class Critic(MLP):
    """One number for each row."""

    def __init__(
        self,
        inputs: int,
        hidden: tuple[int, ...],
        *,
        layer_norm: bool = False,
        members: int | None = None,
    ) -> None:
        super().__init__(inputs, hidden, 1, layer_norm=layer_norm, members=members)

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return super().forward(*inputs, member=member).squeeze(-1)


class TwinCritic(Critic):
    """Two independent critics, whose values are stacked as [2, batch]."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], *, layer_norm: bool = False) -> None:
        super().__init__(inputs, hidden, layer_norm=layer_norm, members=2)

    def first(self, *inputs: Tensor) -> Tensor:
        return self(*inputs, member=0)

    def second(self, *inputs: Tensor) -> Tensor:
        return self(*inputs, member=1)


def repeated(rows: Tensor, times: int) -> Tensor:
    """[batch, size] as [batch, times, size]: a row for each of its candidates."""
    return rows.unsqueeze(1).expand(-1, times, -1)


def one_hot(codes: Tensor, size: int) -> Tensor:
    """Unlike torch's own, it does not read the values, so it can be replayed."""
    return (codes.unsqueeze(-1) == torch.arange(size, device=codes.device)).float()


def use_kernel(network: nn.Module, kernel: Kernel, device: torch.device = _CPU) -> Kernel:
    """Applies the kernel, and returns the one in effect: narrow networks stay in float32."""
    exact = kernels.choose_kernel("float32", device) if kernel == "bfloat16" else kernel
    in_effect = exact
    for module in network.modules():
        if isinstance(module, MLP):
            is_wide = module.widest >= kernels.WIDE
            module.kernels = kernel if is_wide else exact, exact
            in_effect = kernel if is_wide else in_effect
    return in_effect
