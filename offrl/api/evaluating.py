from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from offrl.api.arguments import progress_bar
from offrl.api.data import Data, as_buffer
from offrl.api.policies import AnyPolicy, as_policy
from offrl.core.buffer import Buffer
from offrl.core.errors import DivergedError
from offrl.core.parsing import parse
from offrl.engine.numerics import repeatable
from offrl.evaluation.evaluator import Evaluator, Metrics, Pairs, value_rows
from offrl.evaluation.settings import EvaluateSettings
from offrl.policies.onnx_format import OnnxPolicy
from offrl.policies.policy import Policy


def evaluate(
    policy: AnyPolicy | Mapping[str, AnyPolicy],
    data: Data,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A row of metrics for each snapshot of a policy, or of several by name.

    `settings` are those of `evaluate` in params.yaml: `episodes`, `value_pairs`, `seed` and `fqe`.
    """
    found = _evaluations(policy, data, settings, progress, every_snapshot=True)
    return pd.DataFrame(labels | metrics for labels, metrics, _ in found)


def value_pairs(
    policy: AnyPolicy | Mapping[str, AnyPolicy],
    data: Data,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A row for each state and action at which the last snapshot's critic is checked."""
    found = _evaluations(policy, data, settings, progress, every_snapshot=False)
    return pd.concat(
        (pd.DataFrame(labels | pairs) for labels, _, pairs in found), ignore_index=True
    )


def _evaluations(
    given: AnyPolicy | Mapping[str, AnyPolicy],
    data: Data,
    keywords: dict[str, Any],
    progress: bool | None,
    every_snapshot: bool,
) -> Iterator[tuple[dict[str, Any], Metrics, Pairs]]:
    settings, buffer = parse(EvaluateSettings, keywords, ""), as_buffer(data)
    named = given.items() if isinstance(given, Mapping) else [(None, given)]
    for name, policy in [(name, as_policy(one)) for name, one in named]:
        own = policy if isinstance(policy, Policy) else None
        snapshots: list[Policy | OnnxPolicy] = (
            [*own.snapshots.values()] if own and every_snapshot else []
        )
        snapshots = snapshots or [policy]
        sizes = [_visible_rows(buffer, snapshot) for snapshot in snapshots]
        states = buffer.sim_state
        at_rows = None if states is None else {n: states[value_rows(n, settings)] for n in sizes}
        evaluator, order = Evaluator(settings, buffer, at_rows), list(range(len(snapshots)))
        name = name or (own.recipe.algorithm if own else "onnx")
        with (
            repeatable(),
            progress_bar(f"evaluate {name}", len(order), "snapshots", progress) as bar,
        ):
            for index, snapshot in enumerate(snapshots):
                labels = {
                    "agent": name,
                    "seed": getattr(snapshot, "seed", None),
                    "update": getattr(snapshot, "update", None),
                    "true_value_from": evaluator.true_value_from,
                }
                try:
                    found = evaluator.evaluate(
                        snapshot, sizes[index], evaluator.has_fqe(index, order)
                    )
                except DivergedError:
                    if not index:
                        raise
                    yield labels | {"diverged_at": labels["update"]}, {}, {}
                    break
                yield labels, *found
                bar.update()


def _visible_rows(buffer: Buffer, policy: Policy | OnnxPolicy) -> int:
    if isinstance(policy, Policy) and policy.update and policy.updates:
        return buffer.header.visible_rows(len(buffer), policy.update, policy.updates)
    return len(buffer)
