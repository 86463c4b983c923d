"""A buffer from a fixed policy, gathered in waves of episodes that play side by side."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.settings import derive_seed
from offrl.core.spaces import Spec
from offrl.policies.snapshots import State
from offrl.simulators.exploration import Act, exploring, propensity
from offrl.simulators.rollouts import Episode, SimulatorPool
from offrl.simulators.simulator import Simulator
from offrl.training.settings import RolloutPlan

WAVE = 16


class Collector:
    def __init__(
        self, plan: RolloutPlan, acting_in: Callable[[Spec, int], Act], saved: State | None = None
    ) -> None:
        self.plan, self.acting_in, self.simulators = plan, acting_in, SimulatorPool(plan.env)
        self.header = Header(spec=Simulator(plan.env).spec)
        self.parts = [Buffer(self.header, **saved.arrays)] if saved else []
        self.rows = sum(map(len, self.parts))

    @property
    def finished(self) -> bool:
        return self.rows >= self.plan.steps

    def advance(self) -> None:
        seed = derive_seed("collect", self.plan.seed, self.rows)
        act = self.acting_in(self.header.spec, derive_seed("act", seed))
        episodes = [partial(self._record, derive_seed(seed, number)) for number in range(WAVE)]
        played = self.simulators.play(
            episodes, exploring(act, self.header.spec.action, self.plan, seed)
        )
        part = Buffer.concatenate(self.header, played)
        if self.header.spec.action.discrete:
            part = replace(part, propensity=self._propensities(part, act))
        self.parts.append(part)
        self.rows += len(part)

    def _propensities(self, part: Buffer, act: Act) -> Array:
        """ε-greedy. A policy that does not repeat its choices is the uniformly random one."""
        greedy = act(part.observation)
        epsilon = self.plan.random_action_prob if (greedy == act(part.observation)).all() else 1
        return propensity(greedy == part.action, epsilon, part.header.spec.action).astype(
            np.float32
        )

    def _record(self, seed: int, simulator: Simulator) -> Episode[Buffer]:
        observations, steps, states = [simulator.reset(seed)], [], []
        while True:
            action = yield observations[-1]
            if simulator.state:
                states.append(simulator.state.save())
            observation, reward, terminated, truncated = simulator.step(action)
            observations.append(observation)
            steps.append((action, np.float32(reward), terminated, truncated))
            if terminated or truncated:
                break
        actions, rewards, ended, cut = map(np.array, zip(*steps, strict=True))
        seen, sim_state = np.array(observations), np.array(states) if states else None
        return Buffer(self.header, seen[:-1], actions, rewards, seen[1:], ended, cut, sim_state)

    def buffer(self) -> Buffer:
        return Buffer.concatenate(self.header, self.parts).head(self.plan.steps)

    def save(self) -> State:
        return State(Buffer.concatenate(self.header, self.parts).columns, {})
