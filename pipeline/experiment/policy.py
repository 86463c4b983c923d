"""An agent with its scaling: raw observations in, the environment's own units out."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.algorithms.registry import find_algorithm
from pipeline.blocks.learning import TrainingOnly
from pipeline.blocks.networks import one_hot
from pipeline.core.agent import Noise
from pipeline.core.buffer import Array, Buffer
from pipeline.core.plans import Recipe, State
from pipeline.core.spaces import Spec

_ROWS_AT_ONCE = 1024


class Scaling(nn.Module):
    """Converts between the environment's units and an agent's."""

    mean: Tensor
    std: Tensor
    reward_scale: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, spec: Spec, normalize: bool, return_range: float) -> None:
        super().__init__()
        self.spec, self.return_range = spec, return_range
        self.normalize = normalize and not spec.observation.discrete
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
            # In parts, so that a large buffer needs no float64 copy.
            parts = np.array_split(data.observation, len(data) // 65_536 + 1)
            mean = data.observation.mean(0, dtype=np.float64)
            variance = sum(np.square(part - mean).sum(0) for part in parts) / len(data)
            self.mean.copy_(torch.from_numpy(mean))
            self.std.copy_(torch.from_numpy(np.sqrt(variance) + 1e-3))
        if self.return_range and len(returns := data.episode_returns()) and np.ptp(returns):
            self.reward_scale.fill_(self.return_range / np.ptp(returns))

    def observation(self, raw: Tensor) -> Tensor:
        if self.spec.observation.discrete:
            return one_hot(raw - self.spec.observation.start, self.spec.observation.size)
        return (raw - self.mean) / self.std if self.normalize else raw

    def reward(self, raw: Tensor) -> Tensor:
        return raw * self.reward_scale if self.return_range else raw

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


class Policy(nn.Module):
    def __init__(self, recipe: Recipe, spec: Spec, seed: int = 0) -> None:
        super().__init__()
        self.recipe, self.spec = recipe, spec
        algorithm = find_algorithm(recipe.algorithm)
        self.config = algorithm.Config.model_validate(recipe.config)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.agent = algorithm(self.config, spec)
        self.scaling = Scaling(spec, self.config.normalize_observations, self.config.return_range)

    def forward(self, observation: Tensor) -> Tensor:
        return self.scaling.raw_action(self.agent.act(self.scaling.observation(observation)))

    @torch.inference_mode()
    def act(self, observations: Array) -> Array:
        """Actions for a batch of observations."""
        inputs = self._observations(observations)
        if len(inputs) <= _ROWS_AT_ONCE:
            return self.forward(inputs).cpu().numpy()
        return torch.cat([self(part) for part in inputs.split(_ROWS_AT_ONCE)]).cpu().numpy()

    @torch.inference_mode()
    def sample(self, observations: Array, noise: Noise) -> Array:
        inputs = self.scaling.observation(self._observations(observations))
        return self.scaling.raw_action(self.agent.sample(inputs, noise)).cpu().numpy()

    @torch.inference_mode()
    def value(self, observations: Array, actions: Array) -> Array:
        """The critic's estimates, in the environment's reward units."""
        inputs = self.scaling.observation(self._observations(observations))
        scaled = self.scaling.action(self._tensor(actions, self.spec.action.discrete))
        return (self.agent.value(inputs, scaled) / self.scaling.reward_scale).cpu().numpy()

    def _observations(self, observations: Array) -> Tensor:
        space = self.spec.observation
        tensor = self._tensor(observations, space.discrete)
        if tensor.dim() == 0 or tensor.shape[1:] != (() if space.discrete else (space.size,)):
            shape = "[batch]" if space.discrete else f"[batch, {space.size}]"
            raise ValueError(f"observations must be {shape}, got {list(tensor.shape)}")
        return tensor

    def _tensor(self, values: Array, discrete: bool) -> Tensor:
        array = np.array(values, np.int64 if discrete else np.float32)
        return torch.from_numpy(array).to(self.scaling.mean.device)

    def snapshot(self) -> State:
        """Everything that acting and valuing need."""
        arrays = {name: t.detach().cpu().numpy().copy() for name, t in self._kept().items()}
        return State(arrays, {"recipe": self.recipe.model_dump(), "spec": self.spec.model_dump()})

    @classmethod
    def from_snapshot(cls, snapshot: State) -> Self:
        policy = cls(Recipe(**snapshot.facts["recipe"]), Spec(**snapshot.facts["spec"]))
        kept = {name: torch.tensor(snapshot.arrays[name]) for name in policy._kept()}
        policy.load_state_dict(kept, strict=False)
        return policy.requires_grad_(False)

    def _kept(self) -> dict[str, Tensor]:
        skipped = tuple(f"{n}." for n, m in self.named_modules() if isinstance(m, TrainingOnly))
        return {name: t for name, t in self.state_dict().items() if not name.startswith(skipped)}
