import json
from collections.abc import Iterator
from typing import Any

from pipeline.blocks.kernels import use_one_thread
from pipeline.core.buffer import Array, Buffer
from pipeline.core.errors import DivergedError
from pipeline.core.plans import EvaluatePlan
from pipeline.experiment.evaluating import Evaluator
from pipeline.experiment.policy import Policy
from pipeline.jobs.job import Context, Step
from pipeline.storage import results
from pipeline.storage.snapshots import decode


def evaluate(
    plan: EvaluatePlan,
    context: Context,
    buffer: Buffer,
    snapshots: dict[int, bytes],
    sim_states: dict[int, Array] | None,
) -> Iterator[Step]:
    """`sim_states` are those of each snapshot's value rows."""
    use_one_thread()
    evaluator = Evaluator(plan, buffer, has_sim_states=sim_states is not None)
    found: dict[str, list[Any]] = json.loads(context.checkpoint or '{"curve": [], "pairs": []}')
    updates, diverged_at = list(snapshots), None
    with_fqe = updates[-evaluator.fqe.snapshots :] if evaluator.fqe else []
    for update in updates[len(found["curve"]) :]:
        policy = Policy.from_snapshot(decode(snapshots[update]))
        visible = buffer.header.visible_rows(len(buffer), update, plan.updates)
        states = sim_states[update] if sim_states else None
        try:
            metrics, pairs = evaluator.evaluate(policy, visible, states, update in with_fqe)
        except DivergedError:
            diverged_at = update
            break
        found["curve"].append({"update": update, **metrics})
        for pair in zip(*(column.tolist() for column in pairs.values()), strict=True):
            found["pairs"].append({"update": update, **dict(zip(pairs, pair, strict=True))})
        yield Step(len(found["curve"]), len(updates), save=lambda: json.dumps(found).encode())
    facts = {
        "settings": plan.model_dump(mode="json", exclude={"updates"}),
        "true_value_from": evaluator.true_value_from,
        "diverged_at": diverged_at,
    }
    files = {
        results.EVALUATION: results.facts_bytes(facts),
        results.CURVE: results.table_bytes(found["curve"]),
        results.PAIRS: results.table_bytes(found["pairs"]),
    }
    yield Step(1, 1, files)
