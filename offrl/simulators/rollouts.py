"""Many episodes at once, sharing one batched policy call for each step."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import DivergedError, UserError
from offrl.core.settings import derive_seed
from offrl.core.spaces import EnvSpec
from offrl.simulators.exploration import Act
from offrl.simulators.simulator import Simulator

# It yields an observation, is sent the action, and in the end returns its result.
type Episode[Result] = Generator[Any, Array, Result]


class SimulatorPool:
    """Simulators that play side by side. More than this many would only crowd the CPU's cache."""

    WIDTH = 32

    def __init__(self, env: EnvSpec) -> None:
        self.env = env
        self._idle: list[Simulator] = []

    def play[Result](
        self, episodes: Sequence[Callable[[Simulator], Episode[Result]]], act: Act
    ) -> list[Result]:
        results: list[Any] = [None] * len(episodes)
        waiting = list(enumerate(episodes))[::-1]
        playing: list[tuple[int, Simulator, Episode[Result]]] = []
        actions: list[Any] = []
        while playing or waiting:
            while waiting and len(playing) < self.WIDTH:
                number, begin = waiting.pop()
                simulator = self._idle.pop() if self._idle else Simulator(self.env)
                playing.append((number, simulator, begin(simulator)))
                actions.append(None)
            going_on, observations = [], []
            for player, action in zip(playing, actions, strict=True):
                try:
                    observations.append(player[2].send(action))
                    going_on.append(player)
                except StopIteration as end:
                    results[player[0]] = end.value
                    self._idle.append(player[1])
            playing = going_on
            actions = list(checked(act, np.array(observations))) if playing else []
        return results


def checked(act: Act, observations: Array) -> Array:
    if not np.isfinite(observations).all():
        raise UserError("the environment gave an observation that is NaN or infinite")
    actions = act(observations)
    if not np.isfinite(actions).all():
        raise DivergedError("the policy's actions are not finite")
    return actions


def episode_returns(simulators: SimulatorPool, act: Act, episodes: int, seed: int) -> Array:
    seeds = [derive_seed("return", seed, number) for number in range(episodes)]
    return np.array(simulators.play([partial(_episode_return, s) for s in seeds], act))


def _episode_return(seed: int, simulator: Simulator) -> Episode[float]:
    observation, total = simulator.reset(seed), 0.0
    while True:
        observation, reward, terminated, truncated = simulator.step((yield observation))
        total += reward
        if terminated or truncated:
            return total
