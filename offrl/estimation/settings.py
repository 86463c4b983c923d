from typing import Annotated

from pydantic import Field

from offrl.core.settings import (
    BatchSize,
    Fraction,
    Natural,
    Positive,
    Settings,
    Snapshots,
    Steps,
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


class EstimateSettings(Settings):
    gamma: Fraction = 0.99
    seed: Natural = 0
    episodes: Natural = 10  # for the true values, where the data has a simulator
