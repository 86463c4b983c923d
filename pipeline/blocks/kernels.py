"""Which kernel computes a wide hidden layer, and in what precision.

The choice follows from settings, sizes and the processor's name, never from a timing, so that
results repeat. Weights, first and last layers, targets and losses are always float32.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Kernel = Literal["float32", "float32-onednn", "bfloat16"]

# Below this many weights, casts and oneDNN's set-up cost more than they save.
WIDE = 200 * 200


def choose_kernel(precision: str, device: torch.device) -> Kernel:
    if precision == "bfloat16":
        return "bfloat16"
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return "float32"
    cpu = torch.cpu.get_capabilities()
    if precision == "auto" and (cpu.get("avx512_bf16") or cpu.get("amx_bf16")):
        return "bfloat16"
    # MKL, torch's default, runs at half of oneDNN's rate on AMD processors with AVX-512.
    if cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", ""):
        return "float32-onednn"
    return "float32"


def hidden_linear(kernel: Kernel, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if kernel == "float32" or weight.numel() < WIDE:
        return F.linear(x, weight, bias)
    if kernel == "bfloat16":
        return F.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()).float()
    return _OneDNNLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call]


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (gradient,), (x, weight, _) = gradients, ctx.saved_tensors
        return _onednn(gradient, weight.t()), _onednn(gradient.t(), x.t()), gradient.sum(0)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Adam's moments for a dead unit decay into denormals, on which a CPU can be very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def use_one_thread() -> None:
    """A sum's rounding depends on how threads split it, so jobs run side by side instead."""
    torch.set_num_threads(1)
