"""Numbers as text."""

import math

Table = list[dict[str, str]]


def number(value: float | None, size: float | None = None) -> str:
    """With as many decimals as suit its size, or the given one."""
    if value is None or not math.isfinite(value):
        return ""
    size = size or abs(value)
    if size >= 1e7 or 0 < size < 0.005:
        return f"{value:.1e}"
    return f"{value:z,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"
