import numpy as np
import torch

import tests.envs  # noqa: F401 (a module is never imported by its name in an id)
from offrl.algorithms.registry import find_algorithm
from offrl.core.agent import Batch, Noise
from offrl.core.buffer import Buffer, Header
from offrl.core.settings import Recipe
from offrl.core.spaces import EnvSpec, Space, Spec
from offrl.engine.replay import replayed
from offrl.engine.step_state import StepState
from offrl.evaluation.evaluator import Evaluator, value_rows
from offrl.evaluation.settings import EvaluateSettings
from offrl.simulators.simulator import Simulator
from offrl.training.collecting import Collector
from offrl.training.offline import Training
from offrl.training.settings import RolloutPlan, TrainPlan

CONTINUOUS = Spec(observation=Space(size=5), action=Space(size=2, low=(-1, -1), high=(1, 1)))
UNEVEN = Spec(observation=Space(size=5), action=Space(size=2, low=(0, -5), high=(100, 1)))
DISCRETE = Spec(observation=Space(size=5), action=Space(size=3, discrete=True))
TABULAR = Spec(observation=Space(size=6, discrete=True), action=Space(size=3, discrete=True))
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def make_agent(name, spec, **settings):
    algorithm = find_algorithm(name)
    torch.manual_seed(0)
    return algorithm(algorithm.Config(**settings), spec)


def make_batch(**columns):
    return Batch(
        **{k: v if isinstance(v, dict) else torch.as_tensor(v) for k, v in columns.items()}
    )


def random_buffer(spec, rows=200, seed=0, **header):
    rng = np.random.default_rng(seed)
    buffer = Buffer.allocate(Header(spec=spec, **header), rows)
    if spec.observation.discrete:
        seen = rng.integers(spec.observation.size, size=rows + 1)
    else:
        seen = rng.normal(1, 3, (rows + 1, spec.observation.size))
    buffer.observation[:], buffer.next_observation[:] = seen[:-1], seen[1:]
    if spec.action.discrete:
        buffer.action[:] = rng.integers(spec.action.size, size=rows)
    else:
        buffer.action[:] = rng.uniform(spec.action.low, spec.action.high, buffer.action.shape)
    buffer.reward[:] = rng.normal(size=rows)
    buffer.terminated[9::20], buffer.truncated[19::20] = True, True
    return buffer


def make_plan(name, updates, seed=0, snapshots=1, precision="float32", **settings):
    recipe = Recipe(algorithm=name, config=settings)
    return TrainPlan(
        recipe=recipe, updates=updates, seed=seed, snapshots=snapshots, precision=precision
    )


def finish(run):
    while not run.finished:
        run.advance()
    return run


def trained(name, buffer, updates, **settings):
    return finish(Training(make_plan(name, updates, **settings), buffer))


def same_state(first, second):
    return (
        first.metadata == second.metadata
        and first.arrays.keys() == second.arrays.keys()
        and all(np.array_equal(array, second.arrays[name]) for name, array in first.arrays.items())
    )


def replaying(step, module, device="cpu"):
    return replayed(step, StepState(module, module, [torch.Generator(device)]), "step")


class ScriptedNoise(Noise):
    """Gives the same tensors again and again, so that a test can refill them between updates."""

    def __init__(self, *draws):
        super().__init__(0)
        self.draws, self.count = draws, 0

    def normal(self, *shape):
        draw = self.draws[self.count % len(self.draws)]
        self.count += 1
        return draw.view(shape)


class ZeroNoise(Noise):
    def __init__(self):
        super().__init__(0)

    def normal(self, *shape):
        return torch.zeros(shape)


def rollout(env, steps, act=None, seed=0, **exploration):
    """With no `act`, of uniformly random actions."""
    env = env if isinstance(env, EnvSpec) else EnvSpec(id=env)
    if act is None:
        blank = Buffer.allocate(Header(spec=Simulator(env).spec), 1).action
        act, exploration = (lambda seen: blank.repeat(len(seen), 0)), {"random_action_prob": 1.0}
    plan = RolloutPlan(env=env, steps=steps, seed=seed, **exploration)
    return finish(Collector(plan, lambda spec, seed: act)).buffer()


def evaluated(policy, buffer, **settings):
    settings = EvaluateSettings(**{"episodes": 3, "value_pairs": 30, **settings})
    rows = value_rows(len(buffer), settings)
    states = None if buffer.sim_state is None else {len(buffer): buffer.sim_state[rows]}
    return Evaluator(settings, buffer, states).evaluate(policy, len(buffer), True)
