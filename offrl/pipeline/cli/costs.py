"""What work will cost, from a few real updates and simulator steps."""

import math
import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from offrl.core.buffer import Buffer, Header
from offrl.core.settings import Precision, Recipe
from offrl.core.spaces import Spec
from offrl.estimation.settings import FQESettings
from offrl.evaluation.fqe import HeldOutFit
from offrl.evaluation.settings import EvaluateSettings
from offrl.evaluation.true_values import SMALLEST_DISCOUNT
from offrl.simulators.exploration import at_random
from offrl.simulators.rollouts import SimulatorPool
from offrl.simulators.simulator import DEFAULT_TIME_LIMIT, Simulator
from offrl.simulators.transition_table import transition_table
from offrl.training.offline import Training
from offrl.training.settings import TrainPlan

_SECONDS_EACH = 0.15


def _seconds(call: Callable[[], object]) -> float:
    call(), call(), call()  # an update is recorded twice and checked once before it is replayed
    began, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < _SECONDS_EACH:
        call()
        calls += 1
    return spent / calls


def _blank_buffer(spec: Spec) -> Buffer:
    buffer = Buffer.allocate(Header(spec=spec), 256)
    buffer.action[:] = spec.action.low or spec.action.start
    buffer.truncated[-1] = True
    return buffer


class SimulatorCost:
    def __init__(self, spec: Spec) -> None:
        assert spec.env
        simulator, blank = Simulator(spec.env), _blank_buffer(spec)
        actions = at_random(spec, 0)(blank.observation)
        simulator.reset(0)
        self.state_bytes = simulator.state.save().nbytes if simulator.state else 0
        self.is_exact = transition_table(spec.env) is not None
        began, steps, failures = time.perf_counter(), 0, 0
        while (spent := time.perf_counter() - began) < 2 * _SECONDS_EACH:
            *_, terminated, truncated = simulator.step(actions[steps % len(actions)])
            steps, failures = steps + 1, failures + terminated
            if terminated or truncated:
                simulator.reset(steps)
        self.step, self.can_fail = spent / steps, failures > 0
        limit = simulator.time_limit or DEFAULT_TIME_LIMIT
        # How long a trained policy lasts is unknown: midway, on a log scale, from a random
        # policy's episodes to the limit.
        self.episode = math.sqrt(limit * min(limit, steps / failures)) if failures else limit


class AgentCost:
    def __init__(self, recipe: Recipe, spec: Spec, precision: Precision, device: str) -> None:
        self.buffer = _blank_buffer(spec)
        plan = TrainPlan(recipe=recipe, seed=0, updates=10**9, precision=precision)
        run = Training(plan, self.buffer, device)
        self.policy, learner = run.policy, run.learner
        run.batches.set_visible(len(self.buffer))

        def seconds(step: Callable[[int], None], numbers: range) -> float:
            def several() -> None:
                for number in numbers:
                    step(number)
                learner.take_losses()  # which also waits for a GPU

            with learner.running():
                return _seconds(several) / len(numbers)

        count = self.policy.config.pretraining_updates
        self.pretraining = count * seconds(learner.pretrain, range(2)) if count else 0.0
        self.update = seconds(learner.update, range(1, 3))
        self.snapshot_bytes = sum(a.nbytes for a in self.policy.snapshot().arrays.values())
        self.policy.cpu()
        self._fqe_update: float | None = None

    @cached_property
    def act_alone(self) -> float:
        return _seconds(
            partial(self.policy.acting_in(self.policy.spec), self.buffer.observation[:1])
        )

    @cached_property
    def act_in_batch(self) -> float:
        rows = SimulatorPool.WIDTH // 2
        return (
            _seconds(
                partial(self.policy.acting_in(self.policy.spec), self.buffer.observation[:rows])
            )
            / rows
        )

    def evaluation(
        self, simulator: SimulatorCost | None, settings: EvaluateSettings, snapshots: int, rows: int
    ) -> float:
        total = 0.0
        if simulator:
            horizon = np.log(SMALLEST_DISCOUNT) / np.log(max(self.policy.config.gamma, 1e-9))
            pair = min(horizon, simulator.episode / 2) if simulator.can_fail else horizon
            steps = settings.episodes * simulator.episode
            steps += 0 if simulator.is_exact else settings.value_pairs * pair
            total += snapshots * steps * (simulator.step + self.act_in_batch)
        fqe = settings.fqe or (None if simulator else FQESettings())
        if fqe and self.policy.spec.objective:
            if self._fqe_update is None:
                began, short = time.perf_counter(), fqe.model_copy(update={"updates": 300})
                HeldOutFit(self.policy.acting_in(self.policy.spec), 0.99, self.buffer, short, 0)
                self._fqe_update = (time.perf_counter() - began) / short.updates
            fit = fqe.updates * self._fqe_update
            total += min(fqe.snapshots, snapshots) * (fit + rows * self.act_in_batch)
        return total
