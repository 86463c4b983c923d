"""What the report says of each dataset: its figures, its behavior's return and how it was made."""

import statistics
from dataclasses import replace
from typing import Any

from offrl.core.files import file_digest
from offrl.datasets.parquet import read_buffer
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.params import Params, RolloutDataset
from offrl.reporting.study import DatasetProfile


def profile_of(params: Params, name: str) -> DatasetProfile:
    entry, buffer = params.dataset(name), read_buffer(layout.buffer(name))
    level = curve = None
    if (behavior := params.behavior_of(name)) in params.behaviors:
        folder = layout.BEHAVIOR_EVALUATIONS / str(behavior)
        returns = {
            row["update"]: row["return"] for row in results.read_table(folder / results.CURVE)
        }
        if entry.kind == "rollout":
            level = returns.get(buffer.header.provenance["snapshot"])
        elif returns := {u: r for u, r in returns.items() if u <= (entry.rows or u)}:
            level = statistics.fmean(list(returns.values())[len(returns) // 2 :])
            curve = {u / max(returns): r for u, r in returns.items()}
    profile = DatasetProfile.of(buffer, params.column_of(name), level, curve)
    profile.summary["md5"] = file_digest(layout.buffer(name))
    return replace(profile, origin=_origin(params, name))


def _origin(params: Params, name: str) -> str:
    entry, behavior = params.dataset(name), params.behavior_of(name)
    maker, own = f"the policy in {entry.source}", params.behaviors.get(behavior or "")
    if own:
        maker = f"the behavior {behavior} ({own['algorithm']})"
    if isinstance(entry, RolloutDataset):
        player = f"the best snapshot of {maker}" if own else maker
        text = f"{entry.steps:,} steps played by {player}, {_exploration(dict(entry))}."
    elif own and entry.kind == "replay":
        learning = f"{own['steps']:,.0f} steps of learning online"
        text = f"All that {maker} experienced in {learning}, {_exploration(own)}."
    else:
        text = f"Read from {entry.source}."
    if entry.fraction:
        text += f" Only {entry.fraction:.0%} of its episodes are kept."
    if entry.rows:
        text += f" Only the first {entry.rows:,} rows are kept."
    return (
        text + " An agent sees it grow while it trains, in the order of its rows." * entry.growing
    )


def _exploration(entry: dict[str, Any]) -> str:
    noise, chance = entry.get("noise", 0), entry.get("random_action_prob", 0)
    parts = [f"Gaussian noise {noise:g}"] * bool(noise)
    parts += [f"a random action in {chance:.0%} of steps"] * bool(chance)
    return f"with {' and '.join(parts) or 'no added noise'}"
