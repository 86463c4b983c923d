"""A network's forward pass on one observation, replayed. Python's overhead is most of its time."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from offrl.core.buffer import Array


class ReplayedAct:
    """It reads the module's own tensors, so it follows training."""

    def __init__(self, module: nn.Module, example: Tensor) -> None:
        self._lock, self._calls = threading.Lock(), list[Callable[[], object]]()
        given = torch.zeros_like(example)
        try:
            from offrl.engine.tape import Tape

            with Tape() as tape:
                result = module(given)
            calls, _ = tape.bound_calls(result), given.copy_(example)
            for call in calls:
                call()
            self._calls = calls if tape.is_pure() and torch.equal(result, module(example)) else []
        except Exception as error:  # such as a new torch whose private parts have changed
            logging.getLogger(__name__).debug("acting eagerly, because of %r", error)
        if self._calls:
            self._given, self._result = given.numpy(), result.numpy()

    def __call__(self, observations: Array) -> Array | None:
        """None where it cannot serve, as when another thread is using it."""
        if not (self._calls and self._lock.acquire(blocking=False)):
            return None
        try:
            np.copyto(self._given, observations)
            with torch.inference_mode():
                for call in self._calls:
                    call()
            return self._result.copy()
        finally:
            self._lock.release()
