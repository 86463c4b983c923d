"""Each kind of run's settings. With its inputs and its code, a plan decides the result."""

from typing import Annotated

from pydantic import Field

from offrl.core.errors import UserError
from offrl.core.memory import require_memory
from offrl.core.settings import (
    Count,
    Episodes,
    Fraction,
    Natural,
    Precision,
    Recipe,
    Settings,
    Snapshots,
    Steps,
)
from offrl.core.spaces import EnvSpec, Spec
from offrl.simulators.exploration import Exploration


class TrainSettings(Settings):
    updates: Steps = 15_000
    snapshots: Snapshots = 10
    precision: Precision = "auto"
    threads: Annotated[Count, Field(le=256)] = 1


class TrainPlan(TrainSettings):
    recipe: Recipe
    seed: Natural


class BehaviorSettings(Exploration):
    steps: Steps
    seed: Natural = 0
    warmup: Count = (
        1000  # steps before learning starts; random ones, unless it starts from a policy
    )
    replay_share: Annotated[Fraction, Field(lt=1)] = 0.5  # of a batch, from a replayed dataset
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


def check_collection(plan: BehaviorPlan | RolloutPlan, spec: Spec) -> None:
    if plan.noise and spec.action.discrete:
        raise UserError("noise does not apply to discrete actions; use random_action_prob")
    require_memory(plan.steps * spec.row_bytes, f"steps: a buffer of {plan.steps:,} rows")
