from typing import Annotated

from pydantic import Field

from offrl.core.settings import (
    BatchSize,
    Episodes,
    Fraction,
    Natural,
    Positive,
    Settings,
    Snapshots,
    Steps,
    Switch,
    Widths,
)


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
    restore: bool = True  # false measures from start states, whatever the buffer holds
