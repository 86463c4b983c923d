"""The vocabulary of every settings model."""

import hashlib
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict


def _whole(value: Any) -> Any:
    # YAML reads 1e6 as a float.
    return int(value) if isinstance(value, float) and value.is_integer() else value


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


class Settings(BaseModel):
    """Immutable, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def derive_seed(*purpose: object) -> int:
    """A seed of its own for each purpose, so that no two random streams coincide."""
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:7])
