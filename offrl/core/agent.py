"""The contract between an algorithm and everything else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from offrl.core.settings import (
    POLICY_VALUE,
    BatchSize,
    Count,
    Discount,
    Flag,
    Fraction,
    NonNegative,
    Positive,
    Settings,
    Switch,
)
from offrl.core.spaces import Spec

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Batch:
    """Scaled transitions. Continuous actions are in [-1, 1], and discrete ones count from 0."""

    observation: Tensor  # [batch, observation size]; a discrete observation is one-hot
    action: Tensor  # [batch, action size], or [batch] when discrete
    reward: Tensor  # [batch]
    next_observation: Tensor
    # [batch], 0 or 1; a time limit is not a termination. With `n_step`, 1 − this also holds the
    # discount of the steps after the first.
    terminated: Tensor
    weight: Tensor | None = None  # [batch] importance weights, where sampling is not uniform
    progress: Tensor | float = 0.0  # the share of the run's updates that is done
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    def mean(self, loss: Tensor) -> Tensor:
        """The importance-weighted mean of a loss shaped [batch] or [members, batch]."""
        if loss.shape[-1:] != self.reward.shape:
            raise ValueError(f"a loss must end in the batch dimension, got {tuple(loss.shape)}")
        return (loss if self.weight is None else loss * self.weight).mean()


class Update(NamedTuple):
    losses: Losses
    td_error: Tensor | None = None  # [batch]


class Noise:
    """A job's own random numbers. An update draws from nothing else."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return self._empty(shape, torch.float32).normal_(generator=self.generator)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self._empty(shape, dtype).uniform_(generator=self.generator)

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.generator.device)


class Prioritization(Settings):
    """Prioritized replay, with the defaults of Schaul et al. (2016)."""

    alpha: Fraction = 0.6
    beta: Fraction = 0.4  # rises to 1 over the run; 0 stays 0, and leaves the bias in
    epsilon: Positive = 1e-6
    floor: NonNegative = 0.0  # a smaller error counts as this much


class AgentConfig(Settings):
    """Settings that every algorithm has. The training loop applies all but `gamma`."""

    gamma: Discount = 0.99
    batch_size: BatchSize = 100
    prioritized: Annotated[Prioritization | None, Switch] = None
    n_step: Annotated[Count, Field(le=100)] = 1
    normalize_observations: Flag = True
    normalize_rewards: Flag = True
    # Instead, scales rewards so that the logged returns span this much; 0 leaves them alone.
    return_range: NonNegative | None = None

    @property
    def pretraining_updates(self) -> int:
        """How often `pretrain` runs before the first update. It needs the whole buffer."""
        return 0


class ModelRollouts(AgentConfig):
    """The settings of an agent that learns from a model of the log, which training fits for it.

    Its batches' extras hold "uncertainty", the size of the models' widest σ over its mean in the
    log, or 0 for a real row; and "model_observations" [batch, models, size], each one's next state.
    """

    rollout_length: Annotated[Count, Field(le=100)] = 5
    rollout_starts: Annotated[Count, Field(le=1_000_000)] = 10_000
    rollout_period: Count = 1000
    real_share: Fraction = 0.05
    model_updates: Count | None = None  # by default a quarter of the rows, from 2,000 to 14,000


class Agent(nn.Module):
    """An algorithm. It does not sample, log, explore or open files."""

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    actions: ClassVar[Literal["continuous", "discrete", "any"]] = "continuous"
    observations: ClassVar[Literal["discrete", "any"]] = "any"
    # What `value` estimates; None for an agent without a critic.
    estimates: ClassVar[str | None] = POLICY_VALUE
    # The batch's extras hold "next_action", the action that the data took next.
    needs_next_action: ClassVar[bool] = False
    # They hold "return_to_go", the discounted return that the data went on to, or −∞ if unknown.
    needs_return_to_go: ClassVar[bool] = False
    # It acts uniformly at random, whatever `act` returns.
    is_random: ClassVar[bool] = False
    # Its update may be recorded once and replayed, which is several times faster. That takes pure
    # tensor work: static shapes, no `.item()`, no branch on a value, and all state in parameters
    # or buffers, changed in place. A subclass may break that, so it does not inherit the promise.
    replayable: ClassVar[bool] = False
    # `delayed_update` follows every `delay`-th update, on the same batch; 0 means never.
    delay: int = 0
    # `periodic_update` follows every `period`-th update. It is never replayed.
    period: int = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = vars(cls).get("replayable", cls.__module__.startswith("offrl."))

    permissions: Tensor | None

    def __init__(self, config: Any, spec: Spec) -> None:
        super().__init__()
        permissions = torch.from_numpy(spec.permissions()) if spec.allowed_by else None
        self.register_buffer("permissions", permissions, persistent=False)

    def masked(self, scores: Tensor, observation: Tensor) -> Tensor:
        """Scores [..., batch, actions], made hopeless for actions that are not allowed there."""
        if self.permissions is None:
            return scores
        allowed = observation @ self.permissions[:-1] + self.permissions[-1] > 0.5
        return scores.masked_fill(~allowed, -1e30)

    def update(self, batch: Batch, noise: Noise) -> Update:
        raise NotImplementedError

    def act(self, observation: Tensor) -> Tensor:
        """The deterministic policy."""
        raise NotImplementedError

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        raise NotImplementedError

    def sample(self, observation: Tensor, noise: Noise) -> Tensor:
        """A draw from the policy, for those that are stochastic while they gather data."""
        return self.act(observation)

    def delayed_update(self, batch: Batch, noise: Noise) -> Losses:
        raise NotImplementedError

    def periodic_update(self) -> None:
        raise NotImplementedError

    def pretrain(self, batch: Batch, noise: Noise) -> Losses:
        raise NotImplementedError

    def annotate(self, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        """Per-row tensors, computed once after pretraining, that come back as a batch's extras."""
        return {}
