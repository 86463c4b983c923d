"""The settings of a dataset, in params.yaml and in `load_dataset` alike."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictStr

from offrl.core.settings import Count, Flag, Fraction, Natural, Positive, Real, Settings
from offrl.core.spaces import EnvSpec


class OwnEnv(Settings):
    env: StrictStr | None = None
    env_kwargs: dict[str, Any] = {}

    @property
    def names_env(self) -> bool:
        """`env: null` says that there is no simulator, which differs from saying nothing."""
        return "env" in self.model_fields_set

    def env_spec(self, default: str | None = None) -> EnvSpec | None:
        name = self.env if self.names_env else default
        return EnvSpec(id=name, kwargs=self.env_kwargs) if name else None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class ImportOptions(OwnEnv):
    """What a file does not say about itself."""

    columns: dict[str, StrictStr | list[StrictStr] | dict[Any, StrictStr] | None] = {}
    categories: Annotated[
        list[StrictStr], BeforeValidator(_listed)
    ] = []  # though they hold numbers
    # Why an episode ended where the file has only `done`: at this length it was cut off…
    time_limit: Count | None = None
    # …or every such end means this.
    done_means: Literal["terminated", "truncated"] | None = None
    # Without an environment: the number of discrete values, or the bounds of continuous actions.
    discrete_actions: Count | Flag | None = None
    discrete_observations: Count | None = None
    action_low: Annotated[list[Real], BeforeValidator(_listed)] | None = None
    action_high: Annotated[list[Real], BeforeValidator(_listed)] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: Flag | None = None
    max_gap: Positive | StrictStr | None = None  # in the time column's units, or such as "3 days"
    # Each of these settles a doubt that the data itself raises.
    one_step: Flag | None = None
    reverse: Flag = False
    envs: Count | None = None  # this many environments took turns, row by row
    jumps: Literal["cut", "ignore"] | None = None
    padding: Literal["drop", "keep"] | None = None
    repeated_flags: Literal["first", "last", "each"] | None = None


class Selection(Settings):
    """Which rows of a source are used, and how."""

    seed: Natural = 0
    rows: Count | None = None
    fraction: Annotated[Fraction, Field(gt=0)] | None = None
    growing: Flag = False
    restore: Flag = True
