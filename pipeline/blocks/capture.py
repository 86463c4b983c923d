"""Record a step of pure tensor work once, then replay it without Python, modules or autograd.

On CUDA the record is a CUDA graph, and on the CPU a tape of kernel calls. Neither needs a compiler.
"""

import logging
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pipeline.blocks.tape import Tape

Step = Callable[[], Tensor]


def capture(step: Step, generator: torch.Generator) -> Step:
    """A function that does what `step` does, faster. Every call is one real step.

    `step` draws random numbers only from `generator`. The next call may overwrite its result.
    """
    on_cuda = generator.device.type == "cuda"
    return (_cuda_graph(step, generator) if on_cuda else _cpu_tape(step)).__next__


def _cuda_graph(step: Step, generator: torch.Generator) -> Iterator[Tensor]:
    torch.cuda.set_device(generator.device.index or 0)
    # Libraries set themselves up on first use, which a capture must not see.
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()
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


def _cpu_tape(step: Step) -> Iterator[Tensor]:
    with Tape() as first:
        result = step()
    yield result
    with Tape() as tape:
        result = step()
    yield result
    if not tape.repeats(first):
        logging.getLogger(__name__).warning(
            "this update reads tensor values or keeps state in Python, so it runs eagerly"
        )
        while True:
            yield step()
    kernels = tape.kernels(result)
    del first, tape
    while True:
        with torch.inference_mode():
            for kernel in kernels:
                kernel()
        yield result
