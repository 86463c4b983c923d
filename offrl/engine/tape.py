"""The CPU's counterpart of a CUDA graph: a step's kernel calls, bound to fixed memory.

Each call writes into the tensor that it returned when it was recorded. So views, constants and
unused results need no call at all, nothing is allocated, and the results are the eager ones, bit
for bit. Tensors are told apart by their storage's address, which all views of one share.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from offrl.engine.kernels import PRODUCT, product_calls

BoundCall = Callable[[], object]
aten = torch.ops.aten

_UNINITIALISED = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
_READS_ONLY_SHAPES = {
    aten.zeros_like,
    aten.ones_like,
    aten.full_like,
    aten.new_zeros,
    aten.new_ones,
}
# What these return steers Python or sets a shape, which a replay would not follow.
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_BINARY = {aten.add, aten.sub, aten.mul, aten.div, aten.add_, aten.ge, aten.gt, aten.le, aten.lt}
# torch's own Python functions for these parse their arguments faster than the generic entry.
_QUICK: dict[OpOverload, Callable[..., Tensor]] = {
    aten.addmm.out: torch.addmm,
    aten.mm.out: torch.mm,
    aten.mv.out: torch.mv,
    aten.add.out: torch.add,
    aten.sub.out: torch.sub,
    aten.mul.out: torch.mul,
    aten.div.out: torch.div,
    aten.cat.out: torch.cat,
    aten.stack.out: torch.stack,
    aten.index_select.out: torch.index_select,
    aten.clamp.out: torch.clamp,
    aten.tanh.out: torch.tanh,
    aten.relu_.default: torch.relu_,
}


class _Call(NamedTuple):
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Any]

    @property
    def reads(self) -> set[int]:
        return _addresses([self.args, self.kwargs])

    @property
    def creates(self) -> set[int]:
        return _addresses(self.results) - self.reads

    @property
    def changes(self) -> set[int]:
        arguments = self.op._schema.arguments
        given = dict(zip((a.name for a in arguments), self.args, strict=False)) | self.kwargs
        return _addresses([given.get(a.name) for a in arguments if a.is_write])

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.op.tags


class Tape(TorchDispatchMode):
    """Records every kernel that runs inside its `with` block, those of autograd too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.lift_fresh.default:
            func = aten.clone.default  # `torch.tensor(…)`, which the step may go on to change
        result = func(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in func.tags:
            # Aliases, because an op such as `squeeze_` may later reshape these very tensors.
            kept = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, tree_leaves(result)))
            self.calls.append(_Call(func, *kept))
        return result

    def repeats(self, earlier: Tape) -> bool:
        """Whether the step is pure, as far as two runs of it can tell."""
        left_over = {address for call in earlier.calls for address in call.creates}
        carries_state = any(call.reads & left_over for call in self.calls)
        return not carries_state and self.is_pure() and self._outline() == earlier._outline()

    def _outline(self) -> list[Any]:
        return [
            (
                op,
                [
                    getattr(x, "shape", x)
                    for x in tree_leaves([args, kwargs])
                    if isinstance(x, Tensor | int | float)
                ],
            )
            for op, args, kwargs, _ in self.calls
        ]

    def is_pure(self) -> bool:
        """Whether no value of a tensor steered Python or set a shape."""
        return not any(
            any(index is not None and index.dtype == torch.bool for index in args[1])
            if op is aten.index.Tensor
            else not _READS_VALUES.isdisjoint(op.tags)
            for op, args, _, _ in self.calls
        )

    def bound_calls(self, result: Tensor) -> list[BoundCall]:
        """The calls that recompute `result`, and that change tensors from outside the step."""
        calls = _needed(_without_constants(self.calls), result)
        cheap = [c for call in _sharing_memory(calls, result) for c in _cheaper(call)]
        return [bound for call in cheap for bound in _all_bound(call)]


def _addresses(tree: Any) -> set[int]:
    found = {x.untyped_storage().data_ptr() for x in tree_leaves(tree) if isinstance(x, Tensor)}
    return found - {0}  # which all empty tensors share


def _without_constants(calls: list[_Call]) -> list[_Call]:
    changed = {address for call in calls for address in call.changes}
    constants: set[int] = set()
    kept = []
    for call in calls:
        fixed = call.reads <= constants or call.op.overloadpacket in _READS_ONLY_SHAPES
        if fixed and not (call.is_random or call.changes or call.creates & changed):
            constants |= call.creates
        elif call.op.overloadpacket not in _UNINITIALISED and (call.creates or call.changes):
            kept.append(call)
    return kept


def _needed(calls: list[_Call], result: Tensor) -> list[_Call]:
    temporary = {address for call in calls for address in call.creates}
    used, kept = _addresses(result), []
    for call in reversed(calls):
        if call.is_random or call.changes - temporary or (call.creates | call.changes) & used:
            used |= call.reads
            kept.append(call)
    return kept[::-1]


def _sharing_memory(calls: list[_Call], result: Tensor) -> list[_Call]:
    """Gives each temporary the memory of one that was just finished with, and is still in cache."""
    last_use = {a: index for index, call in enumerate(calls) for a in call.reads | call.creates}
    free: defaultdict[int, list[Any]] = defaultdict(list)
    homes: dict[int, Any] = {}

    def rehoused(x: Tensor) -> Tensor:
        home = homes.get(x.untyped_storage().data_ptr())
        return (
            x
            if home is None
            else x.new_empty(0).set_(home, x.storage_offset(), x.shape, x.stride())
        )

    for index, call in enumerate(calls):
        for storage in (x.untyped_storage() for x in call.results if isinstance(x, Tensor)):
            if storage.data_ptr() in call.creates - _addresses(result):
                spare = free[storage.nbytes()]
                homes[storage.data_ptr()] = spare.pop() if spare else storage
        for address in call.reads | call.creates:
            if address in homes and last_use[address] == index:
                free[homes[address].nbytes()].append(homes[address])
    return [_Call(call.op, *tree_map_only(Tensor, rehoused, call[1:])) for call in calls]


def _cheaper(call: _Call) -> list[_Call]:
    """The same arithmetic with less overhead. Above all, torch wraps a Python number in a new
    tensor at every call, which costs more than a small kernel does."""
    op, args, kwargs, results = call
    if not (args and isinstance(args[0], Tensor) and args[0].dtype == torch.float32):
        return [call]
    x = args[0]
    if op in (aten.mean.default, aten.mean.dim):
        count = torch.tensor(x.numel() / results[0].numel())
        summed = _Call(aten.sum.dim_IntList, args if args[1:] else (x, None), kwargs, results)
        return [summed, _Call(aten.div_.Tensor, (results[0], count), {}, results)]
    if op is aten.linear.default and x.dim() == 2 and args[2:] and args[2] is not None:
        op, args = aten.addmm.default, (args[2], x, args[1].t())  # as torch itself computes it
    elif op is aten.pow.Tensor_Scalar and args[1] in (1, 2):
        op, args = (aten.clone.default, (x,)) if args[1] == 1 else (aten.mul.Tensor, (x, x))
    elif op is aten.rsub.Scalar and len(args) == 2:
        op, args = aten.sub.Tensor, (torch.tensor(args[1], dtype=torch.float32), x)
    elif op.overloadpacket in _BINARY and len(args) == 2 and _is_number(args[1], op):
        op, args = op.overloadpacket.Tensor, (x, torch.tensor(args[1], dtype=torch.float32))
    return [_Call(op, args, kwargs, results)]


def _is_number(operand: Any, op: OpOverload) -> bool:
    return not isinstance(operand, Tensor) and op._overloadname in ("Tensor", "Scalar")


def _all_bound(call: _Call) -> list[BoundCall]:
    return product_calls(*call.args, *call.results) if call.op is PRODUCT else [_bound(call)]


def _bound(call: _Call) -> BoundCall:
    op, args, kwargs, results = call
    if op._schema.is_mutable:
        return _bind(op, args, kwargs)
    if op in (aten.clone.default, aten._to_copy.default):
        return functools.partial(results[0].copy_, args[0])
    signature = [(a.name, a.type) for a in op._schema.arguments]
    for variant in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outs = [a.name for a in variant._schema.arguments if a.is_out]
        ins = [(a.name, a.type) for a in variant._schema.arguments if not a.is_out]
        if ins == signature and len(outs) == len(results) and all(r is not None for r in results):
            return _bind(variant, args, kwargs | dict(zip(outs, results, strict=True)))
    compute = _bind(op, args, kwargs)

    def compute_and_copy() -> None:
        for kept, fresh in zip(results, tree_leaves(compute()), strict=True):
            if kept is not None:
                kept.copy_(fresh)

    return compute_and_copy


def _bind(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
    return functools.partial(_QUICK.get(op, op._op), *args, **kwargs)
