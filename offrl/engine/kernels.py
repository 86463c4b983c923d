"""Which kernel computes a wide hidden layer, and in what precision.

The choice follows from settings, sizes and the processor's name, never from a timing, so that
results repeat. Weights, first and last layers, targets and losses are always float32.
"""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from offrl.engine.fused import agree

Kernel = Literal["float32", "float32-onednn", "bfloat16"]

# Below this many weights, casts and oneDNN's set-up cost more than they save.
WIDE = 200 * 200


def choose_kernel(precision: str, device: torch.device) -> Kernel:
    if precision == "bfloat16":
        return "bfloat16"
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return "float32"
    cpu = torch.cpu.get_capabilities()
    if precision == "auto" and (cpu.get("avx512_bf16") or cpu.get("amx_bf16")):
        return "bfloat16"
    # MKL, torch's default, runs at half of oneDNN's rate on AMD processors with AVX-512.
    if cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", ""):
        x = torch.linspace(-1, 1, 6).view(2, 3)
        return "float32-onednn" if agree(_onednn, F.linear, x, x, x[:, 0].clone()) else "float32"
    return "float32"


def linear(x: Tensor, weight: Tensor, bias: Tensor, kernel: Kernel = "float32") -> Tensor:
    """x·weightᵀ + bias, for x shaped [rows, inputs]."""
    wide = weight.numel() >= WIDE
    if wide and kernel == "bfloat16":
        return F.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()).float()
    if x.is_cuda or (not torch.is_grad_enabled() and kernel == "float32"):
        return F.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias, _onednn if wide and kernel != "float32" else F.linear)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    """A linear layer whose gradients go through the given product too.

    It always computes all three gradients. When a step is replayed, the unused ones are dropped.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, product: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.product = product
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (gradient,), (x, weight), product = gradients, ctx.saved_tensors, ctx.product
        if torch.is_grad_enabled():  # a second derivative, which oneDNN's product does not have
            product = F.linear
        if x.shape[1] * 4 <= gradient.shape[1]:
            # BLAS is slow at a result with few columns, as a first layer's is.
            of_weight = product(x.t(), gradient.t()).t()
        else:
            of_weight = product(gradient.t(), x.t())
        of_bias = gradient.t().mv(gradient.new_ones(len(gradient)))  # twice as fast as `sum`
        return product(gradient, weight.t()), of_weight, of_bias, None
