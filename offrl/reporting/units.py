"""What a log's returns are, and such figures as text. A cost is shown as a cost."""

import math
from dataclasses import dataclass
from typing import Any

from offrl.reporting.numbers import number


@dataclass(frozen=True, kw_only=True)
class Units:
    is_cost: bool = False
    is_unbroken: bool = False

    @property
    def measure(self) -> str:
        if self.is_unbroken:
            return "cost per step" if self.is_cost else "reward per step"
        return "cost per episode" if self.is_cost else "return"

    @property
    def gain(self) -> str:
        return "saving" if self.is_cost else "gain"

    @property
    def sign(self) -> int:
        return -1 if self.is_cost else 1

    @staticmethod
    def number(value: float | None, sign: int, size: float | None = None) -> str:
        if value is None or math.isnan(value):
            return ""
        # A cost per step is often small, and two decimals would hide a gain.
        size = size or abs(value)
        return (
            f"{sign * value:z.{2 - math.floor(math.log10(size))}f}"
            if 1e-5 < size < 1
            else number(sign * value, size)
        )

    def interval(self, row: Any, name: str, sign: int) -> str:
        mean, *ends = (row[name + part] for part in ("", "_low", "_high"))
        if ends[0] is None or math.isnan(ends[0]):
            return self.number(mean, sign)
        size = max(map(abs, ends))
        mean, low, high = (self.number(x, sign, size) for x in (mean, *ends[::sign]))
        return f"{mean} [{low}, {high}]"
