"""A sweep's table of variants, and its results against each setting."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib import rc_context

from offrl.reporting.drawing import STYLE, Drawing
from offrl.reporting.numbers import Table, filled
from offrl.reporting.units import Units

_RESULTS = {
    "estimate": ("from the logs", "#0072B2"),
    "true_return": ("in the simulator", "#D55E00"),
}


@dataclass(frozen=True)
class Sweep:
    dataset: str
    agent: str
    settings: list[str]
    # For each run: its settings as text, `variant`, `diverged`, and of its last snapshot any of
    # `score`, `estimate` and `true_return`.
    runs: pd.DataFrame
    picked: str | None
    units: Units

    @cached_property
    def _means(self) -> pd.DataFrame:
        """By variant, the best first."""
        runs = self.runs.reindex(columns=["variant", "score", "estimate", "true_return"])
        means = runs.groupby("variant", sort=False).mean()
        return means.sort_values(["score", "true_return"], ascending=False, kind="stable")

    @property
    def leader(self) -> str:
        return self.picked or self._means.index[0]

    def rows(self) -> Table:
        units, rows = self.units, []
        of_variant = dict(iter(self.runs.groupby("variant")))
        for variant, means in self._means.iterrows():
            runs = of_variant[variant]
            diverged = f"diverged ({runs['diverged'].sum()} of {len(runs)})"
            notes = ["picked"] * (variant == self.picked) + [diverged] * bool(
                runs["diverged"].any()
            )
            figures = {
                f"Estimated {units.measure}": means["estimate"],
                "Score": means["score"],
                f"True {units.measure}": means["true_return"],
            }
            rows.append(
                {setting: runs[setting].iloc[0] for setting in self.settings}
                | {title: units.number(x, units.sign) for title, x in figures.items()}
                | {"Note": ", ".join(notes)}
            )
        return filled(rows)


@rc_context(STYLE)
def sweep_figure(runs: pd.DataFrame, settings: list[str], units: Units) -> Drawing:
    """A panel for each setting: a dot for each run, and a line through their means."""
    figure = Drawing(len(settings), 2.9)
    for index, name in enumerate(settings):
        (axes,) = figure.panels(index, below=0.25)
        own = runs.dropna(subset=name)
        is_number = pd.to_numeric(own[name], errors="coerce").notna().all()
        own = own.sort_values(name, key=pd.to_numeric) if is_number else own
        places, values = pd.factorize(own[name].map(str))
        for shift, (column, (label, colour)) in zip((-0.06, 0.06), _RESULTS.items(), strict=True):
            if column in own and own[column].notna().any():
                heights = units.sign * own[column].astype(float)
                axes.plot(places + shift, heights, "o", color=colour, ms=3.5, alpha=0.45, mew=0)
                means = heights.groupby(places).mean()
                axes.plot(np.array(means.index) + shift, means, color=colour, label=label)
        step, is_long = math.ceil(len(values) / 8), sum(map(len, values[:8])) > 24
        labels = [value[:10] for value in values[::step]]
        axes.set_xticks(
            range(0, len(values), step), labels, rotation=25 * is_long, parse_math=False
        )
        axes.set_xlabel(name, parse_math=False)
        axes.set(ylabel=units.measure, xlim=(-0.5, len(values) - 0.5))
        if not index and axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
    return figure
