"""Record a step of pure tensor work once, then replay it without Python, modules or autograd.

On CUDA the record is a CUDA graph. On the CPU it is a list of the same kernel calls, each writing
into the tensor that it produced the first time. That needs no compiler, costs milliseconds, and
gives the eager results bit for bit.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Step = Callable[[], Tensor]
aten = torch.ops.aten

# Their results do not depend on their inputs' values, so the first ones serve every replay.
_CONSTANTS = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty),
    *(aten.zeros, aten.zeros_like, aten.new_zeros, aten.ones, aten.ones_like, aten.new_ones),
    *(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor, aten.arange),
}
# What these return steers Python or sets a shape, which a replay would not follow.
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_ARITHMETIC = {
    getattr(aten, name + suffix).Tensor
    for name in ("add", "sub", "mul", "div")
    for suffix in ("", "_")
}


def capture(step: Step, generator: torch.Generator) -> Step:
    """A function that does what `step` does, faster. Every call is one real step.

    `step` draws random numbers only from `generator`. The next call may overwrite its result.
    """
    on_cuda = generator.device.type == "cuda"
    return (_cuda_graph(step, generator) if on_cuda else _cpu_graph(step)).__next__


def _cuda_graph(step: Step, generator: torch.Generator) -> Iterator[Tensor]:
    # Libraries set themselves up on first use, which a capture must not see.
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    for _ in range(3):
        side.wait_stream(current)
        with torch.cuda.stream(side):
            result = step()
        current.wait_stream(side)
        yield result
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = step()
    while True:
        graph.replay()
        yield result


def _cpu_graph(step: Step) -> Iterator[Tensor]:
    with _Recorder() as first:
        result = step()
    yield result
    outline = first.outline()
    del first
    with _Recorder() as second:
        result = step()
    yield result
    reads_values = any(_reads_values(call) for call in second.calls)
    if reads_values or second.outline() != outline:
        logging.getLogger(__name__).warning(
            "this update reads tensor values or keeps state in Python, so it runs eagerly"
        )
        while True:
            yield step()
    kernels = second.kernels()
    while True:
        with torch.inference_mode():
            for kernel in kernels:
                kernel()
        yield result


class _Call(NamedTuple):
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Any]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[_Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls.append(_Call(func, args, kwargs or {}, tree_leaves(result)))
        return result

    def outline(self) -> list[Any]:
        """The calls without their tensors' values: the same for any two runs of a pure step."""
        return [
            (op, [x.shape if isinstance(x, Tensor) else x for x in _numbers_and_tensors(args, kw)])
            for op, args, kw, _ in self.calls
        ]

    def kernels(self) -> list[Callable[[], object]]:
        written = {address for call in self.calls for address in _written_by(call)}
        kernels = []
        for call in self.calls:
            results = _addresses(call.results)
            if call.op._schema.is_mutable:
                kernels.append(_bind(call.op, call.args, call.kwargs))
            elif results <= _addresses(call.args):
                continue  # a view stays valid, because no tensor ever moves
            elif call.op.overloadpacket not in _CONSTANTS or results & written:
                kernels.append(_into_results(call))
        return kernels


def _reads_values(call: _Call) -> bool:
    if call.op is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in call.args[1])
    return not _READS_VALUES.isdisjoint(call.op.tags)


def _numbers_and_tensors(*tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor | int | float)]


def _addresses(tree: Any) -> set[int]:
    return {x.untyped_storage().data_ptr() for x in tree_leaves(tree) if isinstance(x, Tensor)}


def _written_by(call: _Call) -> set[int]:
    arguments = call.op._schema.arguments
    given = dict(zip((a.name for a in arguments), call.args, strict=False)) | call.kwargs
    return _addresses([given.get(a.name) for a in arguments if a.is_write])


def _into_results(call: _Call) -> Callable[[], object]:
    """The call, made to write into the tensors that it first returned."""
    op, args, kwargs, results = call
    if op in (aten.clone.default, aten._to_copy.default):
        return functools.partial(results[0].detach().copy_, args[0].detach())
    signature = [(a.name, a.type) for a in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, name)
        outs = [a.name for a in variant._schema.arguments if a.is_out]
        ins = [(a.name, a.type) for a in variant._schema.arguments if not a.is_out]
        if ins == signature and len(outs) == len(results) and all(r is not None for r in results):
            return _bind(
                variant, _tensor_operands(op, args), kwargs | dict(zip(outs, results, strict=True))
            )

    compute = _bind(op, args, kwargs)

    def compute_and_copy() -> None:
        for kept, fresh in zip(results, tree_leaves(compute()), strict=True):
            if kept is not None:
                kept.copy_(fresh)

    return compute_and_copy


def _tensor_operands(op: OpOverload, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """torch wraps a number in a new tensor at every call, which costs more than a small kernel."""
    if op not in _ARITHMETIC or not isinstance(args[0], Tensor) or isinstance(args[1], Tensor):
        return args
    if args[0].dtype != torch.float32:
        return args
    return args[0], torch.tensor(args[1], dtype=torch.float32), *args[2:]


def _bind(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], object]:
    return functools.partial(op._op, *_tensor_operands(op, args), **kwargs)
