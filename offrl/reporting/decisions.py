"""Estimates from a log, in words and as rows of text. A cost is shown as a cost."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from offrl.reporting.numbers import Table, filled, number
from offrl.reporting.units import Units

CAVEAT = (
    "No log can show a cause of the logger's choices that it does not record. If there was one, "
    "such as a person's judgement, all of this can be wrong."
)
CRITIC = (
    "Critic sets the agent's own estimate against the value. Impossible means beyond what the "
    "rewards could add up to. It is not checked where the logs cannot tell, or if γ differs."
)
_ESTIMATORS = {
    "model": "Learned model",
    "fqe": "FQE",
    "sampling": "Importance sampling",
    "doubly_robust": "Doubly robust",
}


@dataclass(frozen=True)
class Decision(Units):
    estimates: pd.DataFrame  # as `offrl.estimate` gives them
    gamma: float

    def _ranked(self) -> list[tuple[Any, Any]]:
        return list(self.estimates.sort_values("rank").iterrows())

    def lead(self) -> str:
        """Which policy, how much gain with what interval, and why."""
        (name, first), *others = self._ranked()
        if name == "logged":
            name, best = others[0]
            if math.isnan(best["return"]):
                return f"Keep the logging policy. {best['reason']}"
            runner_up = f"The next is {name} ({best['verdict']}). {best['reason']}"
            return f"Keep the logging policy: none is shown to beat it. {runner_up}"
        gain = f"{self.gain} in {self.measure} of {self.interval(first, 'gain', 1)}"
        if first["verdict"] == "better":
            return f"Pick {name}, for a {gain}. {first['reason']}"
        return f"{name} ranks first, but is not shown to beat the logging policy: a {gain}."

    def note(self) -> str:
        return f"Brackets are 90% intervals; the rank goes by the worse end. γ is {self.gamma:g}."

    def rows(self) -> Table:
        sign = self.sign
        return filled(
            {
                "Rank": str(row["rank"]),
                "Policy": str(name),
                self.measure.capitalize(): self.interval(row, "return", sign),
                f"True {self.measure}": self.number(row.get("true_return"), sign),
                self.gain.capitalize(): self.interval(row, "gain", 1),
                "Discounted cost" if self.is_cost else "Value": self.interval(row, "value", sign),
                "True, discounted": self.number(row.get("true_value"), sign),
                "Verdict": row["verdict"],
                "Critic": row["critic"] if isinstance(row.get("critic"), str) else "",
                "Reason": row["reason"],
            }
            for name, row in self._ranked()
        )

    def behind_it(self) -> Table:
        """Each estimator's own figure and weight, and the checks."""
        sign, rows = self.sign, []
        for name, row in self._ranked():
            if pd.isna(row.get("outside")):
                continue
            cells = {"Policy": str(name)}
            for key, title in _ESTIMATORS.items():
                fitted = (
                    key in ("sampling", "doubly_robust") and row.get("propensities") == "fitted"
                )
                figure = self.number(row.get(f"{key}_return"), sign)
                cells[title + " (fitted propensities)" * fitted] = (
                    figure and f"{figure} ({row[f'{key}_weight']:.0%})"
                )
            cells["Steps outside the data"] = f"{row['outside']:.0%}"
            too_few = ", too few to count" * (row.get("sampling_weight") == 0)
            cells["Effective episodes"] = number(row.get("effective_size"), 100) + too_few
            cells["Model's reward bias"] = f"{row['model_reward_bias']:z.1%}"
            cells["Model's state error"] = number(row["model_state_error"], 1)
            rows.append(cells)
        return filled(rows)
