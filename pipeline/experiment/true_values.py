"""Monte-Carlo values: discounted returns that run on through the time limit, as a critic's do."""

import math
from functools import partial
from typing import Any

import numpy as np

from pipeline.core.buffer import Array, Buffer
from pipeline.core.errors import UserError
from pipeline.core.settings import derive_seed
from pipeline.envs.rollouts import Act, Arena, Episode
from pipeline.envs.simulator import Simulator

SMALLEST_DISCOUNT = 1e-3
TOLERANCE = 1e-3  # a restored step may differ from its row by this much × (1 + |value|)
_ADVICE = (
    "so no true value is reported from it; name the env and env_kwargs that made the data, "
    "or set `restore: false` on the dataset to measure from start states"
)


def values_from_rows(
    arena: Arena, act: Act, gamma: float, pairs: Buffer, row_numbers: Array
) -> Array:
    """For each row: restore the simulator, take the row's action, then follow the policy."""

    def episode(index: int, simulator: Simulator) -> Episode[float]:
        observation, reward, terminated = _repeat_row(simulator, pairs, index, row_numbers[index])
        if terminated:
            return reward
        return reward + (yield from _follow(simulator, observation, gamma, first_step=1))

    return np.array(arena.play([partial(episode, index) for index in range(len(pairs))], act))


def values_from_starts(
    arena: Arena, act: Act, gamma: float, count: int, seed: int
) -> tuple[Array, Array]:
    """Fresh start states, and the policy's value from each."""

    def episode(number: int, simulator: Simulator) -> Episode[tuple[Any, float]]:
        start = simulator.reset(derive_seed("start", seed, number))
        return start, (yield from _follow(simulator, start, gamma, first_step=0))

    played = arena.play([partial(episode, number) for number in range(count)], act)
    return np.array([start for start, _ in played]), np.array([value for _, value in played])


def _follow(
    simulator: Simulator, observation: Any, gamma: float, first_step: int
) -> Episode[float]:
    total, discount = 0.0, gamma**first_step
    while discount >= SMALLEST_DISCOUNT:
        observation, reward, terminated, _ = simulator.step((yield observation))
        total += discount * reward
        discount *= gamma
        if terminated:
            break
    return total


def _repeat_row(
    simulator: Simulator, pairs: Buffer, index: int, row: int
) -> tuple[Any, float, bool]:
    assert simulator.state and pairs.sim_state is not None
    simulator.reset(derive_seed("restore", int(row)))
    try:
        simulator.state.restore(pairs.sim_state[index])
        observation, reward, terminated, _ = simulator.step(pairs.action[index])
    except (ValueError, TypeError, IndexError) as error:
        width = pairs.sim_state.shape[1]
        raise UserError(f"the simulator takes no sim_state of width {width}, {_ADVICE}") from error
    found = {"next_observation": observation, "reward": reward, "terminated": terminated}
    if pairs.terminated[index]:
        del found["next_observation"]  # nothing uses it, and many files do not store it
    for column, value in found.items():
        expected = pairs.columns[column][index].astype(np.float64)
        gap = np.abs(value - expected)
        limit = 0.5 if column == "terminated" else TOLERANCE * (1 + np.abs(expected))
        if not np.all(gap <= limit):
            size = math.inf if np.isnan(gap).any() else gap.max()
            raise UserError(
                f"the simulator does not match the data: restored to row {row}, its {column} "
                f"is off by {size:.3g} (tolerance {TOLERANCE}), {_ADVICE}"
            )
    return observation, reward, terminated
