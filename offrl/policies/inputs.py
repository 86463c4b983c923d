"""Checks on what a caller hands to a policy. A network would turn any of these into some action."""

import numpy as np
from numpy.typing import ArrayLike

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.spaces import Space


def checked_batch(given: ArrayLike, space: Space, name: str) -> tuple[Array, bool]:
    """The values as a batch, and whether they came as a single one."""
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be numbers: {error}") from None
    shape = () if space.discrete else (space.size,)
    if is_single := values.shape == shape:
        values = values[None]
    if values.shape[1:] != shape or not values.ndim:
        wanted = ", ".join(["batch", *map(str, shape)])
        raise UserError(f"{name} must be [{wanted}], got {list(values.shape)}")
    if space.discrete:
        sound, problem = np.isin(values, np.arange(space.size) + space.start), f"not in {space}"
    else:
        sound, problem = np.isfinite(values), "not a finite float32"
    if not sound.all():
        place = tuple(np.argwhere(~sound)[0].tolist())
        raise UserError(f"{name}{list(place)} is {values[place]:g}, which is {problem}")
    return values.astype(np.int64) if space.discrete else values, is_single
