"""A sweep's variants, and their names."""

import json
import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Any

from offrl.core.errors import UserError
from offrl.core.files import digest

MOST_VARIANTS, MOST_TO_SAMPLE_FROM = 1000, 100_000
_LONGEST_NAME = 100

Variant = dict[str, Any]


def variants(sweep: Any, sample: Any = None, seed: Any = 0) -> dict[str, Variant]:
    """The grid by name, or a sample of it. A value that is added displaces few of the sample."""
    if not isinstance(sweep, Mapping) or not sweep:
        raise UserError(
            f"sweep: should list values by setting, as in {{phi: [0, 0.1]}}; got {sweep!r}"
        )
    for key, number, least in (
        ("sweep_sample", 1 if sample is None else sample, 1),
        ("sweep_seed", seed, 0),
    ):
        if type(number) is not int or number < least:
            raise UserError(f"{key}: should be a whole number from {least} on; got {number!r}")
    axes = [_axis(str(key), values) for key, values in sweep.items()]
    size = math.prod(map(len, axes))
    if min(size, sample or size) > MOST_VARIANTS or size > MOST_TO_SAMPLE_FROM:
        raise UserError(
            f"sweep: it has {size:,} variants; at most {MOST_VARIANTS:,} can run, which "
            f"`sweep_sample` draws from a grid of up to {MOST_TO_SAMPLE_FROM:,}"
        )
    grid = list(product(*axes))
    if sample:
        drawn = set(
            sorted(grid, key=lambda parts: digest(f"{seed}{sorted(parts)}".encode()))[:sample]
        )
        grid = [parts for parts in grid if parts in drawn]
    settings = {part: setting for axis in axes for part, setting in axis.items()}
    return {_shortened(",".join(parts)): dict(settings[part] for part in parts) for parts in grid}


def _axis(key: str, values: Any) -> dict[str, tuple[str, Any]]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range) or not values:
        raise UserError(f"sweep.{key}: should be a list of values; got {values!r}")
    if len(values) > MOST_TO_SAMPLE_FROM:
        raise UserError(f"sweep.{key}: it has over {MOST_TO_SAMPLE_FROM:,} values")
    axis = {f"{_plain(key)}={_plain(as_text(value))}": (key, value) for value in values}
    if len({name.lower() for name in axis}) < len(values):
        raise UserError(f"sweep.{key}: a value is there twice")
    return axis


def as_text(value: Any) -> str:
    """A setting's value, as short as it can be read."""
    if isinstance(value, list | tuple):
        return "x".join(map(as_text, value))
    if isinstance(value, Mapping):
        return "_".join(f"{key}{as_text(inner)}" for key, inner in value.items()) or "true"
    if isinstance(value, float):
        return f"{value:.15g}"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _plain(text: str) -> str:
    """It names a folder."""
    return re.sub(r"[^A-Za-z0-9_.+-]", "_", text)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{digest(name)[:8]}"
