"""Record a step of pure tensor work once, then replay it without Python, modules or autograd.

On CUDA the record is a CUDA graph, and on the CPU a tape of kernel calls. Neither needs a compiler.
The first replay is checked against an eager step, and so is one in every thousand or so.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from offrl.core.errors import UserError
from offrl.engine.step_state import StepState

Step = Callable[[], Tensor]

RECORDED_STEPS = 2
CHECK_PERIOD = 997  # a prime, so that checks do not keep missing a branch with a period of its own
_FIRST_LATE_CHECK = 100


class NotReplayableError(Exception):
    pass


def replayed(step: Step, state: StepState, name: str) -> Step:
    """A function that does what `step` does, faster. Every call is one real step.

    `step` changes nothing but `state`. The next call may overwrite its result.
    """
    return _checked_steps(step, state, name).__next__


def _checked_steps(step: Step, state: StepState, name: str) -> Iterator[Tensor]:
    generator = state.generators[0]
    fast = _cuda_graph(step, generator) if generator.device.type == "cuda" else _cpu_tape(step)
    in_python = state.in_python()
    for call in count(1):
        on_trial = call <= RECORDED_STEPS + 1
        if not on_trial and call % CHECK_PERIOD != _FIRST_LATE_CHECK:
            yield next(fast)
            continue
        before, fault = state.save(), None
        try:
            result = next(fast).clone()
        except Exception as error:  # such as a new torch whose private parts have changed
            state.restore(before)
            result, fault = step(), f"it cannot be recorded ({error})"
        if call > RECORDED_STEPS and not fault:
            after = state.save()
            state.restore(before)
            eager = step()
            if _same([result, *after], [eager, *state.save()]):
                state.restore(after)
            else:
                result, fault = eager, "a replayed step differs from an eager one"
        if changed := [key for key, now in state.in_python().items() if in_python.get(key) != now]:
            fault = f"it keeps state in Python ({', '.join(changed)})"
        if fault and not on_trial:
            raise UserError(
                f"{name} is declared replayable, but after {call} steps {fault}, so its results "
                "cannot be trusted; set `replayable = False` in its class"
            )
        yield result
        if fault:
            break
    # Nothing that was replayed has been kept, so this costs only speed.
    logging.getLogger(__name__).warning("%s runs eagerly, because %s", name, fault)
    while True:
        yield step()


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    # A GPU may add in another order from one run to the next.
    return all(
        a.shape == b.shape and (torch.equal(a, b) or torch.allclose(a, b, 1e-4, 1e-7, True))
        for a, b in zip(first, second, strict=True)
    )


class _SeeingReads(TorchFunctionMode):
    """These hand values to Python without calling a kernel, so no recording would see them."""

    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= func in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        return func(*args, **(kwargs or {}))


def _cuda_graph(step: Step, generator: torch.Generator) -> Iterator[Tensor]:
    torch.cuda.set_device(generator.device.index or 0)
    # Libraries set themselves up on first use, which a capture must not see.
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()
    for _ in range(RECORDED_STEPS):
        side.wait_stream(current)
        with torch.cuda.stream(side):
            result = step()
        current.wait_stream(side)
        yield result
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = step()
    # The capture resets the generator's offset on its own stream, which may overtake a replay's.
    torch.cuda.synchronize()
    while True:
        graph.replay()
        yield result


def _cpu_tape(step: Step) -> Iterator[Tensor]:
    from offrl.engine.tape import Tape  # here, so that a failure to import it is caught too

    with _SeeingReads() as reads, Tape() as first:
        result = step()
    yield result
    with Tape() as tape:
        result = step()
    yield result
    if reads.found or not tape.repeats(first):
        raise NotReplayableError("it reads tensor values, or its steps differ")
    calls = tape.bound_calls(result)
    del first, tape
    while True:
        with torch.inference_mode():
            for call in calls:
                call()
        yield result
