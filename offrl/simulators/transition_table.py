"""A finite MDP's own table of outcomes, as the toy-text environments give it."""

import math
from typing import Any, NamedTuple

import numpy as np

from offrl.core.buffer import Array, Buffer
from offrl.core.spaces import EnvSpec
from offrl.simulators.simulator import Simulator

_TRIED_STEPS = 5000


class TransitionTable(NamedTuple):
    outcomes: dict[int, Any]  # [state][action] is [(probability, next state, reward, terminated)]
    start: Array

    def allows(self, state: int, action: int, following: int, reward: float, ended: bool) -> bool:
        # Many files have no last observation, so a terminated row's is not compared.
        return any(
            chance > 0
            and (ended or reached == following)
            and math.isclose(paid, reward, rel_tol=1e-5)
            and ends == ended
            for chance, reached, paid, ends in self.outcomes[state][action]
        )

    def explains(self, data: Buffer) -> bool:
        rows = data[:_TRIED_STEPS]
        columns = rows.observation, rows.action, rows.next_observation, rows.reward, rows.terminated
        return all(self.allows(*row) for row in zip(*(c.tolist() for c in columns), strict=True))


def transition_table(env: EnvSpec) -> TransitionTable | None:
    """None also where another copy of the environment takes a step that the table rules out.

    A table knows nothing of wrappers, of a map that is drawn anew for each copy, or of rules that
    act outside it.
    """
    simulator = Simulator(env)
    inner: Any = simulator.env.unwrapped
    spaces = simulator.spec.observation, simulator.spec.action
    finite = all(space.discrete and space.start == 0 for space in spaces)
    if not (finite and hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        return None
    if getattr(inner, "fickle_passenger", False):  # it may be too rare for a trial to show
        return None
    table, other = TransitionTable(inner.P, inner.initial_state_distrib), Simulator(env)
    state = other.reset(0)
    actions: Array = np.random.default_rng(0).integers(spaces[1].size, size=_TRIED_STEPS)
    for step, action in enumerate(actions):
        following, reward, terminated, truncated = other.step(action)
        if not table.allows(state, action, following, reward, terminated):
            return None
        state = other.reset(step) if terminated or truncated else following
    return table
