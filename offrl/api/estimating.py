from collections.abc import Mapping
from typing import Any

import pandas as pd

from offrl.api.arguments import progress_bar
from offrl.api.data import Data, as_buffer
from offrl.api.policies import AnyPolicy, as_policy
from offrl.core.errors import UserError
from offrl.core.parsing import parse
from offrl.engine.numerics import repeatable
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation.judging import Candidate, Judge


def estimate(
    policies: Mapping[str, AnyPolicy | Candidate] | AnyPolicy | Candidate,
    data: Data,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """From the logs alone: a row for each policy by name, and one for the policy that made them.

    A function is called as `policy.act` is. `settings` are `gamma`, `seed` and `episodes`.
    """
    named = policies if isinstance(policies, Mapping) else {"policy": policies}
    if not named:
        raise UserError("policies: give at least one")
    parsed, buffer = parse(EstimateSettings, settings, ""), as_buffer(data)
    loaded = {name: p if callable(p) else as_policy(p) for name, p in named.items()}
    with repeatable(), progress_bar("estimate", len(loaded), "policies", progress) as bar:
        judge = Judge(buffer, parsed)
        return judge.table(loaded, judge.evidence(loaded, on_progress=bar.update))
