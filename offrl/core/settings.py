"""The vocabulary of every settings model."""

import hashlib
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict


def _whole(value: Any) -> Any:
    # YAML and Python read 1e6 as a float, and NumPy's integers are no `int`.
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole and not isinstance(value, bool) else value


def _switch(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


# For an optional group of settings: `true` takes its defaults, and `false` turns it off.
Switch = BeforeValidator(_switch)
Natural = Annotated[int, Strict(), Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Strict(), Field(ge=1), BeforeValidator(_whole)]
Real = Annotated[float, Strict(), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Discount = Annotated[Real, Field(ge=0, lt=1)]
Flag = Annotated[bool, Strict()]
BatchSize = Annotated[Count, Field(le=65_536)]
Widths = Annotated[tuple[Annotated[Count, Field(le=16_384)], ...], Field(min_length=1)]
Steps = Annotated[Count, Field(le=1_000_000_000)]
Snapshots = Annotated[Count, Field(le=1000)]
Episodes = Annotated[Count, Field(le=100_000)]
Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]

POLICY_VALUE = "the policy's value"  # what most critics estimate
CALIBRATION_MARGIN = 0.25  # of a value's size: a critic that is off by less counts as right


class Settings(BaseModel):
    """Immutable, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Recipe(Settings):
    """An algorithm and every one of its settings."""

    algorithm: str
    config: dict[str, Any]


def derive_seed(*purpose: object) -> int:
    """A seed of its own for each purpose, so that no two random streams coincide."""
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:7])
