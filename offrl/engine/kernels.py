"""Which library computes a layer while it trains, and in what precision.

The choice follows from settings, sizes and the processor's name, never from a timing, so that
results repeat. Weights, last layers, targets and losses are always float32.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from offrl.engine.fused import agree
from offrl.engine.numerics import on_threads

Kernel = Literal["float32", "float32-onednn", "bfloat16"]
Call = Callable[[], object]

# Below this many weights in a layer, casts cost more than bfloat16 saves.
WIDE = 200 * 200
# Below this many multiplications, oneDNN's set-up costs more than OpenBLAS takes.
LARGE = 1_500_000


def choose_kernel(precision: str, device: torch.device) -> Kernel:
    if precision == "bfloat16":
        return "bfloat16"
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return "float32"
    cpu = torch.cpu.get_capabilities()
    if precision == "auto" and (cpu.get("avx512_bf16") or cpu.get("amx_bf16")):
        return "bfloat16"
    # MKL, torch's default, runs at half the others' rate on AMD processors with AVX-512.
    is_slow = cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", "")
    return "float32-onednn" if is_slow and torch.float32 in _ONEDNN_TYPES else "float32"


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, kernel: Kernel, relu: bool = False
) -> Tensor:
    """x·weightᵀ + bias, for x shaped [rows, inputs]. All three may have a first axis of members."""
    if not x.is_cpu or (kernel == "float32" and not torch.is_grad_enabled()):
        return _plain(x, weight, bias, relu)
    apply = _Linear.apply if torch.is_grad_enabled() else _product
    return apply(x, weight, bias, kernel, relu)


def _plain(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    if weight.dim() == 2:
        y = F.linear(x, weight, bias)
    else:
        y = x @ weight.mT if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)
    return y.relu_() if relu else y


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, kernel: Kernel, relu: bool) -> Tensor:
    if kernel == "float32" or x.dtype not in _ONEDNN_TYPES:
        return _plain(x, weight, bias, relu)
    return PRODUCT(x, weight, bias, relu)


class _Linear(torch.autograd.Function):
    """A layer whose gradients go through the same kernels.

    It always computes all of them. When a step is replayed, the unused ones are dropped.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, kernel: Kernel, relu: bool
    ) -> Tensor:
        y = _product(x, weight, bias, kernel, relu)
        ctx.save_for_backward(x, weight, y if relu else None)
        ctx.kernel, ctx.has_bias = kernel, bias is not None
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (x, weight, y) = gradients, ctx.saved_tensors
        product = functools.partial(linear, bias=None, kernel=ctx.kernel)
        if y is not None:
            form = (lambda x: x) if torch.is_grad_enabled() else _bits
            passed = torch.ops.aten.threshold_backward(form(gradient), form(y.detach()), 0)
            gradient = passed if passed.dtype == y.dtype else passed.view(y.dtype)
        if x.shape[-1] * 4 <= gradient.shape[-1]:
            # BLAS is slow at a result with few columns, as a first layer's is.
            of_weight = product(x.mT, gradient.mT).mT
        else:
            of_weight = product(gradient.mT, x.mT)
        of_bias = None
        if ctx.has_bias and gradient.dtype == torch.float32:  # twice as fast as `sum`
            of_bias = product(gradient.new_ones(*x.shape[:-2], 1, x.shape[-2]), gradient.mT)[
                ..., 0, :
            ]
        elif ctx.has_bias:
            of_bias = gradient.sum(-2)
        return product(gradient, weight.mT), of_weight, of_bias, None, None


def elu(x: Tensor) -> Tensor:
    """torch's own calls expm1, which on a CPU takes over ten times as long as exp."""
    is_training_on_cpu = x.is_cpu and not torch.is_inference_mode_enabled()
    return _Elu.apply(x) if is_training_on_cpu else F.elu(x)


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        wide = x.float()  # in bfloat16, exp(x) − 1 would lose all small values
        y = torch.maximum(wide, wide.clamp(max=0).exp_().sub_(1)).to(x.dtype)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(*gradients, 1, 1, 1, True, *ctx.saved_tensors)


def product_calls(
    x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, out: Tensor
) -> list[Call]:
    """The calls that write a layer's result into `out`. A tape keeps them, and repeats them."""
    x, weight, bias, out = (t if t is None else t.detach() for t in (x, weight, bias, out))  # type: ignore[assignment]
    (rows, inputs), outputs = x.shape[-2:], weight.shape[-2]
    is_large, call = rows * inputs * outputs >= LARGE, functools.partial
    if x.dtype == torch.bfloat16 and bias is None:
        calls = [call(torch.matmul, x, weight.mT, out=out)]
    elif x.dtype == torch.bfloat16 and bias is not None and x.dim() == 3:
        calls = [call(torch.baddbmm, bias[:, None], x, weight.mT, out=out)]
    elif x.dtype == torch.bfloat16 or is_large:
        biases = [None] * len(x) if bias is None else bias
        each: Any = zip(x, weight, biases, out, strict=True) if x.dim() == 3 else None
        return [call(_onednn_into, relu, *one) for one in each or [(x, weight, bias, out)]]
    else:
        blas = call(np.matmul, x.numpy(), weight.mT.numpy(), out.numpy())
        calls = [call(torch.mul, x, weight.mT, out=out) if inputs == 1 else blas]
        calls += [] if bias is None else [call(out.add_, bias.unsqueeze(-2))]
    return [*calls, _bits(out).relu_] if relu else [*calls]


def _bits(x: Tensor) -> Tensor:
    """To compare bfloat16 with zero, torch converts it. As integers it has the same signs."""
    return x.view(torch.int16) if x.dtype == torch.bfloat16 else x


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    activation = "relu" if relu else "none"
    return torch.ops.mkldnn._linear_pointwise.default(
        x.contiguous(), weight, bias, activation, [], ""
    )


def _onednn_into(relu: bool, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    out.copy_(_onednn(x, weight, bias, relu))


def _computed(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    out = x.new_empty(*x.shape[:-1], weight.shape[-2])
    with np.errstate(all="ignore"):  # a run that diverges is stopped by its losses
        for call in product_calls(x, weight, bias, relu, out):
            call()
    return out


_x = torch.arange(-3, 3, device="cpu").view(2, 3)
with on_threads(1):  # a thread pool would not survive a fork
    _ONEDNN_TYPES = {
        dtype
        for dtype in (torch.float32, torch.bfloat16)
        if agree(_onednn, _plain, _x.to(dtype), _x.to(dtype), _x[:, 0].to(dtype), True)
    }

# As an operator of torch's, so that a tape sees it. An MLflow model may load this module again.
if not hasattr(torch.ops.offrl, "product"):
    _LIBRARY = torch.library.Library("offrl", "FRAGMENT")
    _LIBRARY.define("product(Tensor x, Tensor weight, Tensor? bias, bool relu) -> Tensor")
    _LIBRARY.impl("product", _computed, "CPU")
PRODUCT = torch.ops.offrl.product.default
