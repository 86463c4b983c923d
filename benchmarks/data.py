"""Buffers to time on."""

import functools

import numpy as np

from offrl.core.buffer import Buffer, Header
from offrl.core.spaces import EnvSpec, Space, Spec
from offrl.training.collecting import Collector
from offrl.training.settings import RolloutPlan

HOPPER = EnvSpec(id="Hopper-v5")


def synthetic(
    rows: int, observations: int = 11, actions: int = 3, discrete: bool = False
) -> Buffer:
    """Random numbers, in episodes of 200 steps. Values do not affect an update's time."""
    rng = np.random.default_rng(0)
    bounds = {} if discrete else {"low": (-1.0,) * actions, "high": (1.0,) * actions}
    spec = Spec(
        observation=Space(size=observations),
        action=Space(size=actions, discrete=discrete, **bounds),
    )
    seen = rng.standard_normal((rows + 1, observations), np.float32)
    done = (
        rng.integers(actions, size=rows)
        if discrete
        else 2 * rng.random((rows, actions), np.float32) - 1
    )
    ends = np.arange(1, rows + 1) % 200 == 0
    reward = rng.random(rows, np.float32)
    return Buffer(Header(spec=spec), seen[:-1], done, reward, seen[1:], ends, np.zeros(rows, bool))


@functools.cache
def hopper() -> Buffer:
    """Real rows with simulator states, from a Hopper that does nothing until it falls."""
    plan = RolloutPlan(steps=5000, seed=0, env=HOPPER, noise=0.01)
    run = Collector(plan, lambda spec, seed: lambda seen: np.zeros((len(seen), 3), np.float32))
    while not run.finished:
        run.advance()
    return run.buffer()
