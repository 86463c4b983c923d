import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from offrl.api.arguments import progress_bar, refusal
from offrl.api.data import Data, as_buffer
from offrl.api.policies import AnyPolicy, as_policy
from offrl.core.errors import DivergedError, UserError
from offrl.core.parsing import parse
from offrl.engine.numerics import repeatable
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation import selection
from offrl.evaluation.judging import Candidate, Judge
from offrl.policies.policy import Policy
from offrl.reporting.picks import describe_pick
from offrl.simulators.rollouts import episode_returns
from offrl.training.sweeps import as_text

CANDIDATE_COLUMNS = ("run", "update", "score", "estimate", "true_return")  # and their settings


@dataclass(frozen=True, repr=False)
class Selection:
    policy: Candidate | None
    name: str | None
    verdict: str
    advice: str
    details: dict[str, Any]  # as in reports/selection.json
    candidates: pd.DataFrame = field(compare=False)

    def __repr__(self) -> str:
        return describe_pick(self.details)


def select(
    policies: Mapping[str, AnyPolicy | Candidate],
    data: Data,
    *,
    by: Literal["logs", "simulator"] = "logs",
    progress: bool | None = None,
    **settings: Any,
) -> Selection:
    """Picks one of the policies or of their snapshots, and says whether it beats the logger.

    `settings` are `gamma`, `seed` and `episodes`.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise refusal("policies", "policies by name, such as `sweep` returns", policies)
    if by not in ("logs", "simulator"):
        raise UserError(f"by: should be 'logs' or 'simulator'; got {by!r}")
    judge = Judge(as_buffer(data), parse(EstimateSettings, settings, ""))
    if by == "simulator" and not judge.simulators:
        raise UserError("by: picking with a simulator needs data with an `env`, and `episodes`")
    runs = {n: _snapshots(n, p if callable(p) else as_policy(p)) for n, p in policies.items()}
    everyone = {name: policy for run in runs.values() for name, policy in run.items()}
    scores: dict[str, selection.Score] = {}
    truths: dict[str, float] = {}
    with repeatable(), progress_bar("select", len(runs), "runs", progress) as bar:
        for run in runs.values():
            scores |= selection.screen(judge, run) if by == "logs" else {}
            truths |= _true_returns(judge, run)
            bar.update()
        if by == "logs":
            best = {name: everyone[name] for name in selection.finalists(scores)}
            pick = selection.pick_from_logs(judge, judge.evidence(best, False), len(everyone))
        else:
            best = {name: everyone[name] for name in sorted(truths, key=lambda n: -truths[n])[:1]}
            pick = selection.pick_in_simulator(judge, best, len(everyone))
    pick |= judge.logs.units() | selection.beside_the_best(pick["name"], truths)
    rows = [
        {"run": run, "update": getattr(policy, "update", None), **scores.get(name, {})}
        | ({"true_return": truths[name]} if name in truths else {})
        for run, snapshots in runs.items()
        for name, policy in snapshots.items()
    ]
    table = pd.DataFrame(rows, pd.Index(list(everyone), name="policy")).join(_differences(everyone))
    chosen = everyone.get(pick["name"])
    return Selection(chosen, pick["name"], pick["verdict"], pick["advice"], pick, table)


def _snapshots(name: str, policy: Candidate) -> dict[str, Candidate]:
    earlier = list(policy.snapshots.items())[:-1] if isinstance(policy, Policy) else []
    return {**{f"{name}@{update}": snapshot for update, snapshot in earlier}, name: policy}


def _true_returns(judge: Judge, policies: Mapping[str, Candidate]) -> dict[str, float]:
    found, settings = {}, judge.settings
    for name, act in judge.acts(policies).items() if judge.simulators else ():
        assert judge.simulators
        with contextlib.suppress(DivergedError):
            returns = episode_returns(judge.simulators, act, settings.episodes, settings.seed)
            found[name] = float(returns.mean())
    return found


def _differences(policies: Mapping[str, Candidate]) -> pd.DataFrame:
    """The settings that are not the same in all that have them."""
    settings = {
        name: {"algorithm": p.recipe.algorithm, "updates": p.updates, **p.recipe.config}
        for name, p in policies.items()
        if isinstance(p, Policy)
    }
    table = pd.DataFrame.from_dict(settings, "index")
    table = table.map(lambda x: as_text(x) if isinstance(x, list | dict) else x)
    return table.loc[:, table.nunique() > 1]
