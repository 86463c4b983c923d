"""Monte-Carlo values: discounted returns that run on through the time limit, as a critic's do."""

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
    gaps = {"reward": _gap(reward, float(pairs.reward[index]))}
    if pairs.terminated[index] != terminated:
        gaps["terminated"] = 1.0
    if not pairs.terminated[index]:  # nothing uses a last observation, and many files have none
        gaps = {"next_observation": _gap(observation, pairs.next_observation[index]), **gaps}
    for column, gap in gaps.items():
        if gap:
            raise UserError(
                f"the simulator does not match the data: restored to row {row}, its {column} "
                f"is off by {gap:.3g} (tolerance {TOLERANCE}), {_ADVICE}"
            )
    return observation, reward, terminated


def _gap(found: Any, logged: Any) -> float:
    """The largest difference, or 0 if all are within the tolerance."""
    gaps = np.abs(found - logged)
    return 0.0 if (gaps <= TOLERANCE * (1 + abs(logged))).all() else float(gaps.max())
