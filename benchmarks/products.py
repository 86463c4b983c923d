"""Work against the time that its matrix products would take at this core's best rate."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from benchmarks.data import synthetic
from benchmarks.timing import on_one_core, show_seconds
from benchmarks.updates import CASES
from offrl.algorithms.registry import resolve
from offrl.engine import tape
from offrl.engine.kernels import PRODUCT, choose_kernel, linear
from offrl.estimation.dynamics import Dynamics
from offrl.estimation.encoding import Encoding
from offrl.estimation.evidence import Estimators
from offrl.estimation.logs import Logs
from offrl.training.offline import Training
from offrl.training.settings import TrainPlan

aten = torch.ops.aten
# The place of each product's left operand among its arguments.
_PRODUCTS = {
    PRODUCT: 0,
    aten.mm.default: 0,
    aten.bmm.default: 0,
    aten.addmm.default: 1,
    aten.baddbmm.default: 1,
}


@functools.cache
@torch.no_grad()
def best_rate(dtype: torch.dtype) -> float:
    """Multiplications a second, in a large product."""
    x, times = torch.randn(1024, 1024).to(dtype), []
    for _ in range(8):
        began = time.perf_counter()
        linear(x, x, None, choose_kernel("float32", torch.device("cpu")))
        times.append(time.perf_counter() - began)
    return 1024**3 / min(times)


@contextlib.contextmanager
def _counting() -> Iterator[Counter[torch.dtype]]:
    """The multiplications in the steps that are replayed."""
    counts, all_bound = Counter[torch.dtype](), tape._all_bound

    def counted(call: Any) -> list[Any]:
        if call.op not in _PRODUCTS:
            return all_bound(call)
        left = call.args[_PRODUCTS[call.op]]
        dtype, amount = left.dtype, call.results[0].numel() * left.shape[-1]
        return [*all_bound(call), lambda: counts.__setitem__(dtype, counts[dtype] + amount)]

    with mock.patch.object(tape, "_all_bound", counted):
        yield counts


def _show(case: str, seconds: float, counts: Counter[torch.dtype], target: str) -> None:
    floor = sum(count / best_rate(dtype) for dtype, count in counts.items())
    note = f"{seconds / floor:.2f} times its products' time"
    show_seconds(
        f"{case}, against its products", 1 / seconds, 1 / floor, [floor / seconds], target, note
    )


@on_one_core()
def compare_float32() -> None:
    for name in ("td3_bc", "iql", "td3_bc-64", "iql-64", "bcq", "ddpg", "cql"):
        recipe = resolve(CASES[name].algorithm, CASES[name].settings)
        with _counting() as counts:
            run = Training(
                TrainPlan(recipe=recipe, seed=0, precision="float32"), synthetic(100_000)
            )
            run.advance(), run.advance(), counts.clear()
            began = time.perf_counter()
            run.advance()
        _show(f"100 updates of {name} in float32", time.perf_counter() - began, counts, "0.8×")


@on_one_core()
def compare_estimators() -> None:
    logs = Logs(synthetic(20_000), 0.99, 0)
    with _counting() as counts:
        began = time.perf_counter()
        Dynamics(logs, Encoding(logs.buffer))
        _show("fitting the model", time.perf_counter() - began, counts, "0.67×")
        counts.clear()
        began, acts = time.perf_counter(), [lambda seen: seen[:, :3].clip(-1, 1)] * 5
        with (
            mock.patch.object(Estimators, "by_model", side_effect=InterruptedError),
            contextlib.suppress(InterruptedError),
        ):
            next(Estimators(logs).by_all(acts))
        _show("fitting FQE for five policies", time.perf_counter() - began, counts, "0.67×")
