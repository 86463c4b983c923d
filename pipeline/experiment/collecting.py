"""A buffer from a fixed policy, gathered in waves of episodes that play side by side."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pipeline.core.buffer import Buffer, Header
from pipeline.core.plans import RolloutPlan, State
from pipeline.core.settings import derive_seed
from pipeline.envs.rollouts import Act, Arena, Episode
from pipeline.envs.simulator import Simulator
from pipeline.experiment.acting import exploring

WAVE = 16


class Collecting:
    def __init__(
        self, plan: RolloutPlan, actor: Callable[[int], Act], saved: State | None = None
    ) -> None:
        self.plan, self.actor, self.arena = plan, actor, Arena(plan.env)
        self.header = Header(spec=Simulator(plan.env).spec)
        self.parts = [Buffer(self.header, **saved.arrays)] if saved else []
        self.rows = sum(map(len, self.parts))

    @property
    def finished(self) -> bool:
        return self.rows >= self.plan.steps

    def advance(self) -> None:
        seed = derive_seed("collect", self.plan.seed, self.rows)
        act = self.actor(derive_seed("act", seed))
        episodes = [partial(self._record, derive_seed(seed, number)) for number in range(WAVE)]
        played = self.arena.play(episodes, exploring(act, self.header.spec.action, self.plan, seed))
        self.parts.append(Buffer.concatenate(self.header, played))
        self.rows += len(self.parts[-1])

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
