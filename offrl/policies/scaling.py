"""Between the data's own units and an agent's, so that results do not depend on the former."""

import numpy as np
import torch
from torch import Tensor, nn

from offrl.blocks.networks import one_hot
from offrl.core.agent import AgentConfig
from offrl.core.buffer import Array, Buffer
from offrl.core.spaces import Spec

_PART = 65_536  # rows at a time, so that a large buffer needs no float64 copy


class Scaling(nn.Module):
    """A feature that never changes gets an infinite `std`. Nothing was learned about it, so it
    has no effect, whatever value it takes later."""

    mean: Tensor
    std: Tensor
    reward_scale: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, spec: Spec, config: AgentConfig) -> None:
        super().__init__()
        self.spec, self.return_range = spec, config.return_range
        self.normalize = config.normalize_observations and not spec.observation.discrete
        self.scales_rewards = (
            config.normalize_rewards if self.return_range is None else bool(self.return_range)
        )
        self.register_buffer("mean", torch.zeros(spec.observation.size))
        self.register_buffer("std", torch.ones(spec.observation.size))
        self.register_buffer("reward_scale", torch.ones(()))
        low, high = torch.tensor(spec.action.low or [-1.0]), torch.tensor(spec.action.high or [1.0])
        self.unit_actions = bool((low == -1).all() and (high == 1).all())
        derived = {
            "low": low,
            "high": high,
            "centre": (high + low) / 2,
            "radius": torch.where(high > low, (high - low) / 2, 1),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def fit(self, data: Buffer) -> None:
        if self.normalize:
            parts = np.array_split(data.observation, len(data) // _PART + 1)
            mean = data.observation.mean(0, dtype=np.float64)
            squares = sum(np.square(part - mean).sum(0) for part in parts)
            std = _unless_rounding(np.asarray(np.sqrt(squares / len(data))), mean)
            # Those that say which actions are allowed stay 0 or 1.
            flags = [place for places in self.spec.allowed_by for place in places or ()]
            mean[flags], std[flags] = 0, 1
            self.mean.copy_(torch.from_numpy(mean))
            self.std.copy_(torch.from_numpy(std))
        self._fit_rewards(data)

    def extend(self, data: Buffer, new: int) -> None:
        """For a growing buffer: scales what shows its first sign of life in the rows from `new` on.

        All else stays as it is, because the networks have learned it so.
        """
        self.extend_observations(data.observation[new:])
        if self.scales_rewards and self.reward_scale == 1 and not data.reward[:new].any():
            self._fit_rewards(data)

    def extend_observations(self, observations: Array) -> None:
        if self.normalize and (constant := self.std.isinf()).any():
            mean = self.mean[constant].cpu().numpy()
            reach = np.abs(observations[:, constant.cpu().numpy()] - mean).max(0, initial=0)
            self.std[constant] = torch.from_numpy(_unless_rounding(reach, mean)).to(self.std)

    def _fit_rewards(self, data: Buffer) -> None:
        if not (self.scales_rewards and data.reward.any()):
            return
        if not self.return_range:
            # Zeros are left out, so a rare reward of 1 stays 1.
            paid = data.reward[data.reward != 0]
            self.reward_scale.fill_(np.mean(np.square(paid, dtype=np.float64)) ** -0.5)
        elif len(returns := data.head(len(data)).episode_returns()) and np.ptp(returns):
            self.reward_scale.fill_(self.return_range / np.ptp(returns))

    def observation(self, raw: Tensor) -> Tensor:
        if self.spec.observation.discrete:
            return one_hot(raw - self.spec.observation.start, self.spec.observation.size)
        return (raw - self.mean) / self.std if self.normalize else raw

    def reward(self, raw: Tensor) -> Tensor:
        return raw * self.reward_scale if self.scales_rewards else raw

    def action(self, raw: Tensor) -> Tensor:
        if self.spec.action.discrete:
            return raw - self.spec.action.start
        return raw if self.unit_actions else (raw - self.centre) / self.radius

    def raw_action(self, action: Tensor) -> Tensor:
        if self.spec.action.discrete:
            return action + self.spec.action.start
        if self.unit_actions:
            return action
        return (self.centre + self.radius * action).clamp(self.low, self.high)


def _unless_rounding(spread: Array, level: Array) -> Array:
    """Infinite where the spread is no more than float32's rounding at that level."""
    return np.where(spread > np.finfo(np.float32).eps * np.abs(level), spread, np.inf)
