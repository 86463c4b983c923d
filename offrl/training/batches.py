"""From a buffer's visible rows to an agent's batches, as tensor work that can be replayed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from offrl.core.agent import Agent, AgentConfig, Batch, Noise
from offrl.core.buffer import Array, Buffer
from offrl.policies.scaling import Scaling
from offrl.training.uniform import UniformSampler

_COLUMNS = ("observation", "action", "reward", "next_observation", "terminated")


class Batches(nn.Module):
    def __init__(
        self,
        agent: Agent,
        config: AgentConfig,
        scaling: Scaling,
        buffer: Buffer,
        sampler: UniformSampler,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.config, self.scaling, self.buffer, self.sampler = config, scaling, buffer, sampler
        self.needs_next_action = agent.needs_next_action
        self.is_scheduled = False  # whether the agent has looked at a batch's `progress`
        names = [*_COLUMNS, *["truncated"] * (agent.needs_next_action or config.n_step > 1)]
        self._host = {name: torch.from_numpy(buffer.columns[name]) for name in names}
        # On the CPU these are the buffer's own arrays; a GPU gets each row once it is visible.
        self._on_cpu = device.type == "cpu"
        self._columns = {
            name: column if self._on_cpu else torch.empty_like(column, device=device)
            for name, column in self._host.items()
        }
        if agent.needs_return_to_go:
            self._columns["return_to_go"] = torch.full((len(buffer),), -torch.inf, device=device)
        self.visible = self._in_ended_episodes = 0
        self.annotations: dict[str, Tensor] = {}

    def set_visible(self, rows: int) -> None:
        if rows == self.visible:
            return
        new = slice(self.visible, rows)
        for name, column in {} if self._on_cpu else self._host.items():
            self._columns[name][new] = column[new]
        if "return_to_go" in self._columns:
            self._add_returns_to_go(new)
        self.sampler.set_visible(rows)
        self.visible = rows

    def prepare(self, update: int) -> None:
        """Before each update, and outside its replay."""

    def save(self) -> dict[str, Array]:
        """What a checkpoint needs beside the parameters and buffers."""
        return {}

    def resume(self, saved: dict[str, Array]) -> None:
        """From a checkpoint's arrays."""

    def _add_returns_to_go(self, new: slice) -> None:
        """A row's return is unknown, −∞, until the end of its episode is visible."""
        ends = np.flatnonzero(self.buffer.terminated[new] | self.buffer.truncated[new])
        if len(ends):
            ended = slice(self._in_ended_episodes, new.start + int(ends[-1]) + 1)
            returns = returns_to_go(self.buffer[ended], self.config.gamma)
            self._columns["return_to_go"][ended] = torch.from_numpy(returns)
            self._in_ended_episodes = ended.stop

    def draw(self, noise: Noise, progress: Tensor) -> tuple[Tensor, Batch]:
        rows, weight = self.sampler.draw(self.config.batch_size, noise, progress)
        picked = {name: self._at(name, rows) for name in self._columns}
        last = self._look_ahead(rows, picked) if self.config.n_step > 1 else rows
        if self.needs_next_action:
            picked["next_action"] = self._at("action", last + self._goes_on(last))
        extras = {
            name: values.index_select(0, last if name.startswith("next_") else rows)
            for name, values in self.annotations.items()
        }
        return rows, self.scaled(picked, extras, weight, progress)

    def _at(self, name: str, rows: Tensor) -> Tensor:
        return self._columns[name].index_select(0, rows)

    def _goes_on(self, rows: Tensor) -> Tensor:
        """Whether the next row is visible, and of the same episode."""
        ends = self._at("terminated", rows) | self._at("truncated", rows)
        return ~ends & (rows + 1 < self.sampler.visible)

    def _look_ahead(self, rows: Tensor, picked: dict[str, Tensor]) -> Tensor:
        """Turns the transitions into ones of up to n steps, and returns their last rows."""
        picked["following_observation"] = picked["next_observation"]
        discount = torch.ones_like(picked["reward"])
        for _ in range(self.config.n_step - 1):
            goes_on = self._goes_on(rows)
            rows, discount = (
                rows + goes_on,
                torch.where(goes_on, self.config.gamma * discount, discount),
            )
            picked["reward"] = picked["reward"] + goes_on * discount * self._at("reward", rows)
        picked["next_observation"] = self._at("next_observation", rows)
        # So γ·(1 − terminated) is γ to the number of steps taken, in any agent's target.
        picked["terminated"] = 1 - discount * ~self._at("terminated", rows)
        return rows

    def scaled(
        self,
        rows: Mapping[str, Tensor],
        extras: dict[str, Tensor],
        weight: Tensor | None = None,
        progress: Tensor | float = 0.0,
    ) -> Batch:
        scaling = self.scaling
        optional = {
            "next_action": scaling.action,
            "return_to_go": scaling.reward,
            "following_observation": scaling.observation,
        }
        batch = _WatchedBatch(
            scaling.observation(rows["observation"]),
            scaling.action(rows["action"]),
            scaling.reward(rows["reward"]),
            scaling.observation(rows["next_observation"]),
            rows["terminated"].float(),
            weight,
            progress,
            extras | {name: scale(rows[name]) for name, scale in optional.items() if name in rows},
        )
        vars(batch)["source"] = self
        return batch

    @torch.no_grad()
    def annotate(self, annotations_of: Callable[[Batch], dict[str, Tensor]]) -> None:
        for start in range(0, self.visible, 256):
            part = slice(start, start + 256)
            batch = self.scaled({name: c[part] for name, c in self._columns.items()}, {})
            for name, values in annotations_of(batch).items():
                if not start:
                    self.annotations[name] = values.new_empty(self.visible, *values.shape[1:])
                self.annotations[name][part] = values


class _WatchedBatch(Batch):
    """A run whose agent reads `progress` depends on its length, and cannot be made longer."""

    def __getattribute__(self, name: str) -> Any:
        if name == "progress" and "source" in vars(self):
            self.source.is_scheduled = True
        return super().__getattribute__(name)


def returns_to_go(episodes: Buffer, gamma: float) -> Array:
    """Each row's discounted return. Past a time limit, an episode's mean reward goes on."""
    starts, ends, returns = episodes.episode_starts(), episodes.ends, episodes.reward.astype(float)
    means = np.add.reduceat(returns, starts) / np.diff(starts, append=len(episodes))
    returns[ends] += ~episodes.terminated[ends] * means * gamma / (1 - gamma)
    # Each pass doubles the number of steps that a row's sum covers.
    discounts, span = gamma * ~ends, 1
    while discounts.any():
        returns[:-span] += discounts[:-span] * returns[span:]
        discounts[:-span], span = discounts[:-span] * discounts[span:], 2 * span
    return returns.astype(np.float32)
