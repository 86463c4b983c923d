"""Numbers as text."""

import math
from collections.abc import Iterable

Table = list[dict[str, str]]


def number(value: float | None, size: float | None = None) -> str:
    """With as many decimals as suit its size, or the given one."""
    if value is None or not math.isfinite(value):
        return ""
    size = size or abs(value)
    if size >= 1e7 or 0 < size < 0.005:
        return f"{value:.1e}"
    return f"{value:z,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def filled(rows: Iterable[dict[str, str]]) -> Table:
    """Without the columns that are empty throughout."""
    rows = list(rows)
    used = {key for row in rows for key, text in row.items() if text}
    return [{key: text for key, text in row.items() if key in used} for row in rows]
