"""The resolved settings of each kind of job. With its inputs and code, they decide its result."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from pipeline.core.buffer import Array
from pipeline.core.settings import (
    BatchSize,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Settings,
    Switch,
    Widths,
)
from pipeline.core.spaces import EnvSpec

POLICY_VALUE = "the policy's value"  # what most critics estimate

Steps = Annotated[Count, Field(le=1_000_000_000)]
Snapshots = Annotated[Count, Field(le=1000)]
Episodes = Annotated[Count, Field(le=100_000)]
Precision = Literal["auto", "float32", "bfloat16"]


class State(NamedTuple):
    """What a snapshot or a checkpoint holds: arrays, and facts that JSON can carry."""

    arrays: dict[str, Array]
    facts: dict[str, Any]


class Recipe(Settings):
    """An algorithm and every one of its settings."""

    algorithm: str
    config: dict[str, Any]


class TrainSettings(Settings):
    updates: Steps = 15_000
    snapshots: Snapshots = 10
    precision: Precision = "auto"


class TrainPlan(TrainSettings):
    recipe: Recipe
    seed: Natural


class Exploration(Settings):
    noise: NonNegative = 0.0  # Gaussian, in units of half the action range
    random_action_prob: Fraction = 0.0  # the ε of ε-greedy


class BehaviorSettings(Exploration):
    steps: Steps
    seed: Natural = 0
    warmup: Count = 1000  # random steps before learning starts
    snapshots: Snapshots = 10
    selection_episodes: Episodes = 10  # to pick the best snapshot by
    precision: Precision = "auto"


class BehaviorPlan(BehaviorSettings):
    recipe: Recipe
    env: EnvSpec


class RolloutPlan(Exploration):
    steps: Steps
    seed: Natural
    env: EnvSpec


class FQESettings(Settings):
    updates: Steps = 15_000
    hidden: Widths = (128, 128)
    batch_size: BatchSize = 128
    lr: Positive = 1e-3
    tau: Annotated[Fraction, Field(gt=0)] = 0.05
    held_out: Annotated[Fraction, Field(lt=1)] = 0.1  # the share of episodes
    snapshots: Snapshots = 1  # how many of the last ones


class EvaluateSettings(Settings):
    episodes: Episodes = 10
    value_pairs: Episodes = 100
    seed: Natural = 0
    # Data without a simulator gets FQE whatever this says.
    fqe: Annotated[FQESettings | None, Switch] = None


class EvaluatePlan(EvaluateSettings):
    updates: Steps  # the run's length, which says how much of a growing buffer a snapshot saw
