"""One update, from drawing rows to new priorities, as a single replayed step."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from offrl.core.agent import Agent, AgentConfig, Batch, Losses, Noise
from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.engine.numerics import drawing_from, flushing_denormals, global_generator
from offrl.engine.replay import replayed
from offrl.engine.step_state import StepState
from offrl.policies.scaling import Scaling
from offrl.training.prioritized import PrioritizedSampler
from offrl.training.uniform import UniformSampler

_COLUMNS = ("observation", "action", "reward", "next_observation", "terminated")


class Learner(nn.Module):
    """Updates an agent from a buffer's visible rows."""

    count: Tensor

    def __init__(
        self,
        agent: Agent,
        config: AgentConfig,
        scaling: Scaling,
        buffer: Buffer,
        *,
        updates: int,
        seed: int,
        device: torch.device,
        next_action: Array | None = None,
    ) -> None:
        super().__init__()
        self.agent, self.config, self.scaling = agent, config, scaling
        self.updates, self.seed = updates, seed
        self.sampler = (
            PrioritizedSampler(len(buffer), config.prioritized)
            if config.prioritized
            else UniformSampler()
        )
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.to(device)
        self.noise = Noise(seed, device)
        # What a user's agent draws without `noise`, such as dropout's masks.
        self.stray_noise = Noise(derive_seed("stray", seed), device)
        self.state = StepState(self, agent, [self.noise.generator, global_generator(device)])

        self._host = {name: torch.from_numpy(buffer.columns[name]) for name in _COLUMNS}
        if next_action is not None:
            self._host["next_action"] = torch.from_numpy(next_action)
        elif agent.needs_next_action:
            self._host["truncated"] = torch.from_numpy(buffer.truncated)
        # On the CPU these are the buffer's own arrays; a GPU gets each row once it is visible.
        self._on_cpu = device.type == "cpu"
        self._columns = {
            name: column if self._on_cpu else torch.empty_like(column, device=device)
            for name, column in self._host.items()
        }
        self._visible = 0
        self._annotations: dict[str, Tensor] = {}
        self._steps: dict[str, Callable[[], Tensor]] = {}
        self._loss_names: dict[str, tuple[str, ...]] = {}
        self._pending: defaultdict[tuple[str, ...], dict[int, Tensor]] = defaultdict(dict)

    def set_visible(self, rows: int) -> None:
        if rows == self._visible:
            return
        if not self._on_cpu:
            for name, column in self._columns.items():
                column[self._visible : rows] = self._host[name][self._visible : rows]
        self.sampler.set_visible(rows)
        self._visible = rows

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around any number of updates."""
        with flushing_denormals(), drawing_from(self.stray_noise.generator):
            yield

    def update(self, number: int) -> None:
        """The run's `number`-th update, counting from 1."""
        if self.config.pretraining_updates and not self._annotations:
            self._annotate()
        delayed = bool(self.agent.delay) and number % self.agent.delay == 0
        self._run("delayed" if delayed else "plain", number, partial(self._update, delayed))

    def pretrain(self, number: int) -> None:
        self._run("pretrain", number, lambda: self.agent.pretrain(self._draw()[1], self.noise))

    def take_losses(self) -> tuple[dict[str, float], int | None]:
        """Mean losses since the last call, and the first update whose loss was not finite."""
        series: defaultdict[str, list[Array]] = defaultdict(list)
        failures = []
        for names, pending in self._pending.items():
            values = torch.stack(list(pending.values())).cpu().numpy()
            failures += np.array(list(pending))[~np.isfinite(values).all(1)].tolist()
            for name, column in zip(names, values.T, strict=False):
                series[name].append(column)
        self._pending.clear()
        if failures:
            return {}, min(failures)
        means = {n: float(np.concatenate(v).mean(dtype=np.float64)) for n, v in series.items()}
        return dict(sorted(means.items())), None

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
            self.sampler.learn_from(rows, td_error)
        self.count.add_(1)
        return losses

    def _draw(self) -> tuple[Tensor, Batch]:
        progress = (self.count / self.updates).float()
        rows, weight = self.sampler.draw(self.config.batch_size, self.noise, progress)
        picked = {name: c.index_select(0, rows) for name, c in self._columns.items()}
        if "truncated" in picked:
            # The last row of an episode, or of what is visible, keeps its own action.
            last = picked["terminated"] | picked["truncated"] | (rows + 1 >= self.sampler.visible)
            picked["next_action"] = self._columns["action"].index_select(0, rows + ~last)
        extras = {name: c.index_select(0, rows) for name, c in self._annotations.items()}
        return rows, self._batch(picked, extras, weight, progress)

    def _batch(
        self,
        rows: Mapping[str, Tensor],
        extras: dict[str, Tensor],
        weight: Tensor | None = None,
        progress: Tensor | float = 0.0,
    ) -> Batch:
        if "next_action" in rows:
            extras["next_action"] = self.scaling.action(rows["next_action"])
        return Batch(
            self.scaling.observation(rows["observation"]),
            self.scaling.action(rows["action"]),
            self.scaling.reward(rows["reward"]),
            self.scaling.observation(rows["next_observation"]),
            rows["terminated"].float(),
            weight,
            progress,
            extras,
        )

    @torch.no_grad()
    def _annotate(self) -> None:
        # With noise of its own, so that a resumed run computes the same annotations again.
        noise = Noise(derive_seed("annotate", self.seed), self.count.device)
        for start in range(0, self._visible, 256):
            part = slice(start, start + 256)
            batch = self._batch({name: c[part] for name, c in self._columns.items()}, {})
            for name, values in self.agent.annotate(batch, noise).items():
                if not start:
                    self._annotations[name] = values.new_empty(self._visible, *values.shape[1:])
                self._annotations[name][part] = values
