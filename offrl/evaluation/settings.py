from typing import Annotated, Any, Literal

from offrl.core.settings import Episodes, Flag, Fraction, Natural, Settings, Steps, Switch
from offrl.estimation.settings import FQESettings


class EvaluateSettings(Settings):
    episodes: Episodes = 10
    value_pairs: Episodes = 100
    seed: Natural = 0
    # Data without a simulator gets FQE whatever this says.
    fqe: Annotated[FQESettings | None, Switch] = None


class EvaluateSection(EvaluateSettings):
    """In params.yaml, it also has the settings of the estimates from logs."""

    gamma: Fraction = 0.99
    # By default they are made where there is no simulator, or for outside policies.
    estimate: Flag | None = None
    select: Literal["logs", "simulator"] = "logs"  # what picks a policy for each dataset

    def for_snapshots(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in EvaluateSettings.model_fields}


class EvaluatePlan(EvaluateSettings):
    updates: Steps  # the run's length, which says how much of a growing buffer a snapshot saw
    restore: bool = True  # false measures from start states, whatever the buffer holds
