"""Putting a simulator back in front of a logged row, and checking that it then repeats the row."""

from typing import Any

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.errors import UserError
from offrl.core.settings import derive_seed
from offrl.simulators.simulator import Simulator

TOLERANCE = 1e-3  # a restored step may differ from its row by this much × (1 + |value|)
# The key in a buffer's provenance that says why its rows cannot be restored.
NOT_RESTORABLE = "values_from_start_states"


class MismatchError(UserError):
    """The simulator is not the one that made the data, such as a later version of it."""


def repeat_row(simulator: Simulator, rows: Buffer, index: int, row: int) -> tuple[Any, float, bool]:
    """Takes the step of `rows[index]` again. `row` is its number in the whole buffer."""
    assert simulator.state and rows.sim_state is not None
    simulator.reset(derive_seed("restore", int(row)))
    try:
        simulator.state.restore(rows.sim_state[index])
        observation, reward, terminated, _ = simulator.step(rows.action[index])
    except (ValueError, TypeError, IndexError) as error:
        width = rows.sim_state.shape[1]
        raise MismatchError(f"the simulator takes no sim_state of width {width}") from error
    gaps = {"reward": _gap(reward, float(rows.reward[index]))}
    if rows.terminated[index] != terminated:
        gaps["terminated"] = 1.0
    if not rows.terminated[index]:  # nothing uses a last observation, and many files have none
        gaps = {"next_observation": _gap(observation, rows.next_observation[index]), **gaps}
    for column, gap in gaps.items():
        if gap:
            raise MismatchError(
                f"the simulator does not match the data: restored to row {row}, its {column} "
                f"is off by {gap:.3g} (tolerance {TOLERANCE})"
            )
    return observation, reward, terminated


def first_mismatch(simulator: Simulator, rows: Buffer, row_numbers: Array) -> str | None:
    if simulator.state and rows.sim_state is not None:
        try:
            for index, row in enumerate(row_numbers):
                repeat_row(simulator, rows, index, row)
        except MismatchError as error:
            return str(error)
    return None


def _gap(found: Any, logged: Any) -> float:
    """The largest difference, or 0 if all are within the tolerance."""
    gaps = np.abs(found - logged)
    return 0.0 if (gaps <= TOLERANCE * (1 + abs(logged))).all() else float(gaps.max())
