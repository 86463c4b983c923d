"""Online learning: the same training run, on a buffer that the agent fills as it goes."""

from typing import Any

import numpy as np

from offrl.algorithms.registry import check_recipe, find_algorithm
from offrl.core.agent import Agent
from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import DivergedError, UserError
from offrl.core.settings import derive_seed
from offrl.core.spaces import Spec
from offrl.policies.policy import Policy
from offrl.policies.snapshots import State
from offrl.simulators.exploration import UNIFORM, Act, exploring, propensity
from offrl.simulators.rollouts import SimulatorPool, checked, episode_returns
from offrl.simulators.simulator import Simulator
from offrl.training.offline import Training
from offrl.training.settings import BehaviorPlan, TrainPlan, check_collection
from offrl.training.uniform import MixingSampler, UniformSampler


class OnlineTraining(Training):
    """`update` counts environment steps; each one after the warm-up is followed by an update."""

    purpose = "behave"
    observation: Any

    def __init__(
        self,
        plan: BehaviorPlan,
        device: str = "cpu",
        saved: State | None = None,
        start: Policy | None = None,
        replay: Buffer | None = None,
    ) -> None:
        """It may start from a policy, and replay a dataset's rows beside its own."""
        self.behavior, self.is_new = plan, start is None
        self.simulator, self.simulators = Simulator(plan.env), SimulatorPool(plan.env)
        self.rows, self.old_rows = 0, len(replay or ())
        self.scores: list[tuple[float, int]] = []
        self._reset(row=0)
        header = Header(spec=self.simulator.spec, grows_from=plan.warmup)
        buffer = Buffer.allocate(header, self.old_rows + plan.steps)
        if replay:
            check_replay(replay.header.spec, header.spec)
            for name, column in buffer.columns.items():
                column[: self.old_rows] = replay.columns[name]
        # An agent that draws its own actions does not say with what chances.
        is_greedy = find_algorithm(plan.recipe.algorithm).sample is Agent.sample
        optional = ["propensity"] * (is_greedy and header.spec.action.discrete)
        state_size = len(self.simulator.state.save()) if self.simulator.state else 0
        own = Buffer.allocate(header, plan.steps, state_size, optional)
        self.own = Buffer(header, **own.columns | buffer[self.old_rows :].columns)
        shared = plan.model_dump(include={"recipe", "seed", "snapshots", "precision"})
        super().__init__(TrainPlan(updates=plan.steps, **shared), buffer, device, saved, start)

    def _sampler(self) -> UniformSampler:
        if self.old_rows and not self.policy.config.prioritized:
            return MixingSampler(self.old_rows, self.behavior.replay_share)
        return super()._sampler()

    def _visible_rows(self, update: int) -> int:
        return self.old_rows + min(max(update, self.behavior.warmup), self.plan.updates)

    def advance(self) -> dict[str, float]:
        point = super().advance()
        if self.at_snapshot:
            seed = derive_seed("selection", self.plan.seed)
            episodes = self.behavior.selection_episodes
            try:
                returns = episode_returns(
                    self.simulators,
                    self.policy.acting_in(self.simulator.spec, seed),
                    episodes,
                    seed,
                )
                self.scores.append((float(returns.mean()), self.update))
            except DivergedError:
                self.diverged_at = self.update
        return point

    def experience(self) -> Buffer:
        return self.own.head(self.rows)

    def _begin(self, is_new: bool) -> None:
        """There is nothing to fit the scaling to until the warm-up ends."""

    def _extend_scaling(self) -> None:
        if self.update > self.behavior.warmup:
            super()._extend_scaling()

    def _run(self, updates: range) -> None:
        seed = derive_seed("explore", self.plan.seed, updates.start)
        space, warmup = self.simulator.spec.action, self.behavior.warmup
        uniform = exploring(self._sample, space, UNIFORM, derive_seed("warmup", seed))
        explore = exploring(self._sample, space, self.behavior, seed)
        for step in updates:
            is_uniform = (step <= warmup and self.is_new) or self.policy.agent.is_random
            try:
                self._step(
                    *(uniform, 1) if is_uniform else (explore, self.behavior.random_action_prob)
                )
            except DivergedError:
                self.diverged_at = step
                return
            if step == warmup:
                super()._begin(self.is_new)
            if step > warmup:
                self.batches.set_visible(self._visible_rows(step))
                self.learner.update(step)

    def _sample(self, observations: Array) -> Array:
        self.own_action = self.policy.sample(observations, noise=self.learner.noise)
        return self.own_action.copy()

    def _step(self, act: Act, epsilon: float) -> None:
        buffer, row = self.own, self.rows
        action = checked(act, np.array([self.observation]))[0]
        if self.simulator.state and buffer.sim_state is not None:
            buffer.sim_state[row] = self.simulator.state.save()
        buffer.observation[row], buffer.action[row] = self.observation, action
        if buffer.propensity is not None:
            space = self.simulator.spec.action
            buffer.propensity[row] = propensity(action == self.own_action[0], epsilon, space)
        self.observation, reward, terminated, truncated = self.simulator.step(action)
        buffer.next_observation[row], buffer.reward[row] = self.observation, reward
        buffer.terminated[row], buffer.truncated[row] = terminated, truncated
        self.rows += 1
        if terminated or truncated:
            self._reset(self.rows)

    def _reset(self, row: int) -> None:
        self.episode_start = row
        self.observation = self.simulator.reset(derive_seed("behave", self.behavior.seed, row))

    @property
    def best_update(self) -> int | None:
        """That of the snapshot with the highest return."""
        return max(self.scores)[1] if self.scores else None

    def save(self) -> State:
        arrays, metadata = super().save()
        arrays |= {f"buffer/{name}": c for name, c in self.own[: self.rows].columns.items()}
        own = {"rows": self.rows, "episode_start": self.episode_start, "scores": self.scores}
        return State(arrays, metadata | own)

    def _resume(self, saved: State) -> None:
        super()._resume(saved)
        self.rows, self.scores = saved.metadata["rows"], list(map(tuple, saved.metadata["scores"]))
        for name, column in self.own.columns.items():
            column[: self.rows] = saved.arrays[f"buffer/{name}"]
        # Playing the open episode again restores any environment that follows its seed.
        self._reset(saved.metadata["episode_start"])
        for row in range(self.episode_start, self.rows):
            self.observation = self.simulator.step(self.own.action[row])[0]
            if not np.array_equal(self.observation, self.own.next_observation[row]):
                self.own.truncated[self.rows - 1] = True
                self._reset(self.rows)
                break


def check_replay(data: Spec, simulator: Spec) -> None:
    if str(data) != str(simulator) or data.action.labels:
        raise UserError(f"replay: the data is {data}, and the environment is {simulator}")
    if not data.objective:
        raise UserError("replay: the data has no rewards")


def check_behavior(plan: BehaviorPlan, spec: Spec) -> None:
    check_recipe(plan.recipe, spec, growing=True)
    check_collection(plan, spec)
    if plan.warmup >= plan.steps and not find_algorithm(plan.recipe.algorithm).is_random:
        raise UserError(f"it would never learn; set warmup ({plan.warmup}) below steps")
