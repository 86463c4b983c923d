"""The process-wide modes that results depend on. Each is set for a block, and then put back."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_thread_pools = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def on_threads(threads: int) -> Iterator[None]:
    """A sum's rounding depends on how threads split it, so their number is a setting."""
    callers = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):  # NumPy's, for small products
            yield
    finally:
        torch.set_num_threads(callers)


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """torch's default modes, on one thread."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            on_threads(1),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Adam's moments for a dead unit decay into denormals, on which a CPU can be very slow."""
    smallest = torch.finfo(torch.float64).tiny
    was_flushing = smallest / 2 == 0  # torch has no way to ask
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="ignore"):  # NumPy would report each such underflow
            yield
    finally:
        torch.set_flush_denormal(was_flushing)


def global_generator(device: torch.device) -> torch.Generator:
    """The one that dropout and `torch.randn` draw from."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index or 0]


@contextlib.contextmanager
def drawing_from(own: torch.Generator) -> Iterator[None]:
    """Inside the block, torch's global random numbers continue the given generator's."""
    shared = global_generator(own.device)
    callers = shared.get_state()
    shared.set_state(own.get_state())
    try:
        yield
    finally:
        own.set_state(shared.get_state())
        shared.set_state(callers)
