"""Many small networks that are fitted at once, each to rows of its own."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from offrl.blocks.learning import Adam, Target
from offrl.blocks.networks import MLP, use_kernel
from offrl.core.agent import Noise
from offrl.core.buffer import Array
from offrl.engine.kernels import choose_kernel
from offrl.engine.numerics import drawing_from, flushing_denormals
from offrl.engine.replay import replayed
from offrl.engine.step_state import StepState

# The networks and row numbers [members, batch], to each row's loss [members, batch].
Loss = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]

_CHECK_PERIOD, _PATIENCE = 250, 6


class Ensemble(MLP):
    """[members, batch, inputs] to [members, batch, outputs]; or one member, on [batch, inputs]."""

    def __init__(self, members: int, sizes: tuple[int, ...], noise: Noise) -> None:
        with drawing_from(noise.generator):
            super().__init__(sizes[0], sizes[1:-1], sizes[-1], members=members, activation=F.silu)
        use_kernel(self, choose_kernel("auto", torch.device("cpu")))

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return self.each(*inputs) if member is None else super().forward(*inputs, member=member)


class Rows:
    """Draws each member's batch from its own rows."""

    def __init__(self, masks: Array, noise: Noise) -> None:
        self.noise, self.rows = noise, torch.from_numpy(np.nonzero(masks)[1])
        self.counts = torch.from_numpy(masks.sum(1))[:, None]
        self.offsets = self.counts.cumsum(0) - self.counts

    def draw(self, count: int) -> Tensor:
        shares = self.noise.uniform(len(self.counts), count, dtype=torch.float64)
        return take(self.rows, self.offsets + (shares * self.counts).long())


def take(column: Tensor, rows: Tensor) -> Tensor:
    return column.index_select(0, rows.reshape(-1)).view(*rows.shape, *column.shape[1:])


class Descent(nn.Module):
    """Adam at a rate that falls to zero, so that the last few batches do not decide the answer."""

    def __init__(self, network: Ensemble, rate: float, updates: int, tau: float) -> None:
        super().__init__()
        self.network, self.updates, self.tau = network, updates, tau
        self.adam, self.average = Adam(network, rate), Target(network)

    def stepper(self, loss: Callable[[], Tensor], noise: Noise) -> Callable[[int], None]:
        """A function that takes that many further steps."""

        def step() -> Tensor:
            total = loss()
            self.adam.minimise(total, rate_factor=1 - self.adam.steps / self.updates)
            self.average.follow(self.tau)
            return total.detach()

        fast = replayed(step, StepState(self, self, [noise.generator]), "an estimator")

        def run(steps: int) -> None:
            with flushing_denormals():
                for _ in range(steps):
                    fast()

        return run


def fit_until_overfitting(
    sizes: tuple[int, ...],
    loss: Loss,
    draw: Callable[[int], Tensor],
    held_out: Tensor,
    updates: int,
    noise: Noise,
    score: Loss | None = None,
) -> Ensemble:
    """The running average of the weights, as it was when it did best on the held-out rows."""
    descent = Descent(Ensemble(len(held_out), sizes, noise), 4e-3, updates, tau=0.02)
    run = descent.stepper(lambda: loss(descent.network, draw(256)).mean(1).sum(), noise)
    best, lowest, stale = descent.network, math.inf, 0
    for _ in range(updates // _CHECK_PERIOD):
        run(_CHECK_PERIOD)
        with torch.no_grad():
            # The median, or one member with an odd episode among its held-out ones would stop all.
            error = float((score or loss)(descent.average, held_out).mean(1).quantile(0.5))
        if error < lowest:
            best, lowest, stale = copy.deepcopy(descent.average.network), error, 0  # type: ignore[assignment]
        elif (stale := stale + 1) == _PATIENCE:
            break
    return best
