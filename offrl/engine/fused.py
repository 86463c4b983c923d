"""Steps over many tensors at once, through torch's private fused kernels.

Each has a plain twin, which takes over if a release of torch drops or changes the fused one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
Tensors = Sequence[Tensor]


def agree(first: Callable[..., Any], second: Callable[..., Any], *arguments: Any) -> bool:
    """Whether both return the same for copies of the arguments, and change them alike."""

    def outcome(function: Callable[..., Any]) -> Tensor:
        copies = [[a[0].clone()] if isinstance(a, list) else a for a in arguments]
        tensors = [function(*copies), *(c[0] for c in copies if isinstance(c, list))]
        return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])

    try:
        return torch.allclose(outcome(first), outcome(second), atol=1e-6)
    except Exception:  # a private function may change in any way
        return False


def _fused_adam(
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensor,
    rate: Any,
    weight_decay: float,
) -> None:
    torch._fused_adam_(
        list(weights),
        [gradient.contiguous() for gradient in gradients],
        list(means),
        list(squares),
        [],
        [steps] * len(weights),
        lr=rate,
        beta1=BETA1,
        beta2=BETA2,
        weight_decay=weight_decay,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )


def _plain_adam(
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensor,
    rate: Any,
    weight_decay: float,
) -> None:
    mean_share, square_share = (1 - beta ** steps.double() for beta in (BETA1, BETA2))
    for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
        gradient = gradient + weight_decay * weight
        mean.lerp_(gradient, 1 - BETA1)
        square.lerp_(gradient.square(), 1 - BETA2)
        weight.sub_(rate * (mean / mean_share) / ((square / square_share).sqrt() + EPSILON))


def _fused_lerp(tensors: Tensors, ends: Tensors, share: float) -> None:
    torch._foreach_lerp_(list(tensors), list(ends), share)


def _plain_lerp(tensors: Tensors, ends: Tensors, share: float) -> None:
    for tensor, end in zip(tensors, ends, strict=True):
        tensor.lerp_(end, share)


_rows = [[row] for row in torch.linspace(0.1, 2, 12, dtype=torch.float32, device="cpu").view(4, 3)]
_steps = _rows[0][0].new_full((), 3)
adam_step = (
    _fused_adam if agree(_fused_adam, _plain_adam, *_rows, _steps, 0.1, 0.2) else _plain_adam
)
lerp_all = _fused_lerp if agree(_fused_lerp, _plain_lerp, *_rows[:2], 0.3) else _plain_lerp
