"""One update, from drawing rows to new priorities, as a single replayed step."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from offrl.core.agent import Agent, Batch, Losses, Noise
from offrl.core.settings import derive_seed
from offrl.engine.numerics import drawing_from, flushing_denormals, global_generator, on_threads
from offrl.engine.replay import replayed
from offrl.engine.step_state import StepState
from offrl.training.batches import Batches


class Learner(nn.Module):
    """Updates an agent from a buffer's visible rows."""

    count: Tensor

    def __init__(
        self, agent: Agent, batches: Batches, *, updates: int, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        self.agent, self.batches, self.updates, self.seed = agent, batches, updates, seed
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.to(device)
        self.noise = Noise(seed, device)
        # What a user's agent draws without `noise`, such as dropout's masks.
        self.stray_noise = Noise(derive_seed("stray", seed), device)
        self.state = StepState(self, agent, [self.noise.generator, global_generator(device)])
        self._must_annotate = bool(batches.config.pretraining_updates)
        self._steps: dict[str, Callable[[], Tensor]] = {}
        self._loss_names: dict[str, tuple[str, ...]] = {}
        self._pending: defaultdict[tuple[str, ...], dict[int, Tensor]] = defaultdict(dict)

    @contextlib.contextmanager
    def running(self, threads: int = 1) -> Iterator[None]:
        """Around any number of updates."""
        with on_threads(threads), flushing_denormals(), drawing_from(self.stray_noise.generator):
            yield

    def update(self, number: int) -> None:
        """The run's `number`-th update, counting from 1."""
        agent = self.agent
        if self._must_annotate:
            # With noise of its own, so that a resumed run computes the same annotations again.
            noise = Noise(derive_seed("annotate", self.seed), self.count.device)
            self.batches.annotate(lambda batch: agent.annotate(batch, noise))
            self._must_annotate = False
        self.batches.prepare(number)
        delayed = bool(agent.delay) and number % agent.delay == 0
        self._run("delayed" if delayed else "plain", number, partial(self._update, delayed))
        if agent.period and number % agent.period == 0:
            agent.periodic_update()

    def pretrain(self, number: int) -> None:
        self._run("pretrain", number, lambda: self.agent.pretrain(self._draw()[1], self.noise))

    def take_losses(self) -> tuple[dict[str, list[float]], int | None]:
        """The losses since the last call, and the first update whose loss was not finite."""
        series: defaultdict[str, list[float]] = defaultdict(list)
        failures = []
        for names, pending in self._pending.items():
            values = torch.stack(list(pending.values())).cpu().numpy()
            failures += np.array(list(pending))[~np.isfinite(values).all(1)].tolist()
            for name, column in zip(names, values.T, strict=False):
                series[name] += column.tolist()
        self._pending.clear()
        return ({}, min(failures)) if failures else (series, None)

    def _run(self, kind: str, number: int, step: Callable[[], Losses]) -> None:
        if kind not in self._steps:

            def stacked_losses() -> Tensor:
                losses = step()
                self._loss_names[kind] = tuple(losses)
                values = [torch.as_tensor(loss).detach().reshape(()) for loss in losses.values()]
                return torch.stack(
                    [value.to(self.count.device) for value in values] or [self.count]
                )

            self._steps[kind] = (
                replayed(stacked_losses, self.state, type(self.agent).__name__)
                if self.agent.replayable
                else stacked_losses
            )
        losses = self._steps[kind]().clone()
        self._pending[self._loss_names[kind]][number] = losses

    def _update(self, delayed: bool) -> Losses:
        rows, batch = self._draw()
        losses, td_error = self.agent.update(batch, self.noise)
        if delayed:
            losses = {**losses, **self.agent.delayed_update(batch, self.noise)}
        if td_error is not None:
            self.batches.sampler.learn_from(rows, td_error)
        self.count.add_(1)
        return losses

    def _draw(self) -> tuple[Tensor, Batch]:
        return self.batches.draw(self.noise, (self.count / self.updates).float())
