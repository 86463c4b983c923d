from collections.abc import Callable, Iterator
from functools import partial

from pipeline.blocks.kernels import use_one_thread
from pipeline.core.plans import RolloutPlan
from pipeline.envs.rollouts import Act
from pipeline.envs.simulator import Simulator
from pipeline.experiment.acting import actor
from pipeline.experiment.collecting import Collecting
from pipeline.experiment.policy import Policy
from pipeline.jobs.job import Context, Step
from pipeline.storage import results
from pipeline.storage.buffers import buffer_bytes
from pipeline.storage.onnx_policies import load_onnx_policy
from pipeline.storage.snapshots import decode, encode


def roll_out_snapshot(plan: RolloutPlan, context: Context, policy: bytes) -> Iterator[Step]:
    use_one_thread()
    yield from _steps(plan, context, partial(actor, Policy.from_snapshot(decode(policy))))


def roll_out_onnx(plan: RolloutPlan, context: Context, policy: bytes) -> Iterator[Step]:
    act = load_onnx_policy(policy, Simulator(plan.env).spec)
    yield from _steps(plan, context, lambda seed: act)


def _steps(plan: RolloutPlan, context: Context, act: Callable[[int], Act]) -> Iterator[Step]:
    run = Collecting(plan, act, decode(context.checkpoint) if context.checkpoint else None)
    while not run.finished:
        run.advance()
        yield Step(run.rows, max(run.rows, plan.steps), save=lambda: encode(run.save()))
    yield Step(plan.steps, plan.steps, {results.EXPERIENCE: buffer_bytes(run.buffer())})
