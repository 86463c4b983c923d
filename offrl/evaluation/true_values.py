"""Monte-Carlo values: discounted returns that run on through the time limit, as a critic's do."""

from functools import partial
from typing import Any

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.settings import derive_seed
from offrl.simulators.exploration import Act
from offrl.simulators.restoring import repeat_row
from offrl.simulators.rollouts import Episode, SimulatorPool
from offrl.simulators.simulator import Simulator

SMALLEST_DISCOUNT = 1e-3


def values_from_rows(
    simulators: SimulatorPool, act: Act, gamma: float, pairs: Buffer, row_numbers: Array
) -> Array:
    """For each row: restore the simulator, take the row's action, then follow the policy."""

    def episode(index: int, simulator: Simulator) -> Episode[float]:
        observation, reward, terminated = repeat_row(simulator, pairs, index, row_numbers[index])
        if terminated:
            return reward
        return reward + (yield from _follow(simulator, observation, gamma, first_step=1))

    return np.array(simulators.play([partial(episode, index) for index in range(len(pairs))], act))


def values_from_starts(
    simulators: SimulatorPool, act: Act, gamma: float, count: int, seed: int
) -> tuple[Array, Array]:
    """Fresh start states, and the policy's value from each."""

    def episode(number: int, simulator: Simulator) -> Episode[tuple[Any, float]]:
        start = simulator.reset(derive_seed("start", seed, number))
        return start, (yield from _follow(simulator, start, gamma, first_step=0))

    played = simulators.play([partial(episode, number) for number in range(count)], act)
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
