"""States and actions as a network's inputs, whatever their units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from offrl.blocks.networks import one_hot
from offrl.core.buffer import Array, Buffer

_MOST_LEVELS, _MOST_LEVELS_IN_ALL = 100, 400
_SAMPLE = 200_000


class Choice(NamedTuple):
    """A part of the state that takes one of a few values: a category, a flag, an hour, a tariff."""

    columns: slice  # of the state
    values: Tensor  # [levels, columns]
    levels: slice  # of the indicators


def as_states(observations: Array) -> Tensor:
    return torch.from_numpy(observations).float().reshape(len(observations), -1)


class Encoding:
    def __init__(self, buffer: Buffer) -> None:
        self.spec = spec = buffer.header.spec
        sample = buffer[:: len(buffer) // _SAMPLE + 1]
        states = torch.cat([as_states(sample.observation), as_states(sample.next_observation)])
        self.mean, self.scale = _moments(states)
        if spec.observation.discrete:
            self.scale.zero_()  # a state's number is no amount
        self.action_mean, self.action_scale = _moments(as_states(sample.action))

        self.choices: list[Choice] = []
        columns: list[int] = []
        marks: list[float] = []
        for part, values in self._find_choices(states):
            levels = slice(len(columns), len(columns) + len(values))
            self.choices.append(Choice(part, values, levels))
            is_category = values.shape[1] > 1
            columns += range(part.start, part.stop) if is_category else [part.start] * len(values)
            marks += values.amax(1).tolist()
        self._columns, self._marks = torch.tensor(columns, dtype=torch.long), torch.tensor(marks)
        self.levels = len(columns)
        self.state_size = states.shape[1] + self.levels
        self.size = self.state_size + spec.action.size

    def _find_choices(self, states: Tensor) -> list[tuple[slice, Tensor]]:
        space = self.spec.observation
        if space.discrete:
            return [(slice(0, 1), space.start + torch.arange(space.size).float()[:, None])]
        found, free, start = [], set(range(space.size)), 0
        for feature in space.features:
            if feature.categories and feature.size > 1:
                found.append((slice(start, start + feature.size), torch.eye(feature.size)))
                free -= set(range(start, start + feature.size))
            start += feature.size
        distinct = {column: states[:, column].unique() for column in sorted(free)}
        room, most = _MOST_LEVELS_IN_ALL, min(_MOST_LEVELS, max(2, len(states) // 100))
        for column, values in sorted(distinct.items(), key=lambda item: len(item[1])):
            if 1 < len(values) <= min(most, room):
                found.append((slice(column, column + 1), values[:, None]))
                room -= len(values)
        return found

    def indicators(self, states: Tensor) -> Tensor:
        """1 for the level that each choice has."""
        return (states.index_select(-1, self._columns) == self._marks).float()

    def states(self, states: Tensor) -> Tensor:
        standard = (states - self.mean) * self.scale
        return torch.cat([standard, self.indicators(states)], -1) if self.levels else standard

    def actions(self, actions: Tensor) -> Tensor:
        space = self.spec.action
        if space.discrete:
            return one_hot(actions - space.start, space.size)
        return (actions - self.action_mean) * self.action_scale

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.states(states), self.actions(actions)], -1)

    def plain(self, states: Tensor, actions: Tensor) -> Tensor:
        """Without the indicators."""
        return torch.cat([(states - self.mean) * self.scale, self.actions(actions)], -1)

    def observations(self, states: Tensor) -> Array:
        """Back to a buffer's form, which policies take."""
        flat = states.reshape(-1, states.shape[-1]).numpy()
        return flat[:, 0].astype(np.int64) if self.spec.observation.discrete else flat


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and the inverse of the standard deviation or 0."""
    deviation, mean = torch.std_mean(values.double(), 0, correction=0)
    return mean.float(), torch.where(deviation > 1e-7 * mean.abs(), 1 / deviation, 0).float()
