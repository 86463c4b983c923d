"""The BCQ paper's figure: returns, estimates and true values over training."""

import math
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from offrl.reporting.drawing import GREY, STYLE, Drawing, fit_values, two_panels, wrapped
from offrl.reporting.study import Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.verdicts import RUN

Styles = dict[str, dict[str, Any]]  # of lines, by their label


@rc_context(STYLE)
def paper_figure(study: Study) -> Drawing:
    """Return above, and estimate against true value below. Bands span the runs."""
    across = 2 * min(len(study.columns), 3)  # the legend's entries in a row
    figure, panels = two_panels(
        len(study.columns), 0.1 + 0.22 * math.ceil((len(study.agents) + 4) / across)
    )
    styles = {
        agent: {**look._asdict(), "ms": 3} for agent, look in agent_styles(study.agents).items()
    }
    legend: Styles = {agent: styles[agent] for agent in study.agents}
    for column, (above, below) in zip(study.columns, panels, strict=True):
        results, unit = _placed(study, study.columns[column])
        above.set_title(wrapped(column))
        if study.env(column):
            _curves(above, results, "return", styles)
            above.set_ylabel("return")
            legend |= _behavior(above, study, column, results["update"].max())
            legend |= _values(below, results, "true_value", "true value", styles)
        else:
            _fqe_scores(above, results, styles)
            legend |= _values(below, results, "fqe_pair_value", "FQE, same pairs", styles)
        below.set_xlabel(unit)
    handles = [
        Line2D([], [], label=label if len(label) < 19 else f"{label[:17]}…", **style)
        for label, style in legend.items()
    ]
    figure.legend(handles=handles, loc="upper center", ncols=across, frameon=False)
    return figure


def _placed(study: Study, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Those datasets' results, and the unit of their `update`. A buffer grows over each run's own
    length, so runs of unequal lengths are comparable only by how much of it they have seen."""
    results = study.results[study.results["dataset"].isin(names)]
    summaries = {name: study.datasets[name].summary for name in names}
    if "updates" not in study.runs or not all(own["growing"] for own in summaries.values()):
        return results, "updates"
    results = results.merge(study.runs[[*RUN, "updates"]])
    rows = results["dataset"].map(lambda name: summaries[name]["rows"])
    for when in ("update", "diverged_at"):
        results[when] = results[when] * rows / results["updates"]
    return results, "rows in the buffer"


def _curves(axes: Axes, results: pd.DataFrame, name: str, styles: Styles) -> None:
    for agent, runs in results.groupby("agent", sort=False):
        _band(axes, runs, name, **styles[str(agent)])
    axes.set_xlim(0, 1.03 * max(results["update"].max(), 1))
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))


def _fqe_scores(axes: Axes, results: pd.DataFrame, styles: Styles) -> None:
    """Where FQE was fitted to the last snapshot alone, the agents stand side by side."""
    axes.set_ylabel("FQE value at the start")
    if results.reindex(columns=[*RUN, "fqe_value"]).dropna().duplicated(RUN).any():
        return _curves(axes, results, "fqe_value", styles)
    places, agents = pd.factorize(results["agent"])
    _curves(axes, results.assign(update=places), "fqe_value", styles)
    names = [name if len(name) <= 9 else f"{name[:8]}…" for name in agents]
    axes.set_xticks(range(len(names)), names, rotation=25, ha="right", fontsize=8)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _values(axes: Axes, results: pd.DataFrame, check: str, label: str, styles: Styles) -> Styles:
    """Draws each critic's estimate and what it should be, and returns the legend's entries."""
    _curves(axes, results, "value_estimate", styles)
    legend: Styles = {label: {"color": GREY, "ls": ":"}}
    for agent, runs in results.groupby("agent", sort=False):
        colour = styles[str(agent)]["color"]
        if runs["value_estimate"].notna().any():
            _band(axes, runs, check, band=False, color=colour, ls=":", marker="_")
        for update in runs["diverged_at"].dropna().unique():
            top = axes.get_xaxis_transform()
            axes.plot(update, 1, "x", color=colour, transform=top, clip_on=False)
            legend["diverged"] = {"color": GREY, "ls": "", "marker": "x"}
    axes.set_ylabel("value estimate")
    fit_values(axes, results["value_estimate"], results.get(check))
    return legend


def _band(axes: Axes, runs: pd.DataFrame, name: str, band: bool = True, **style: Any) -> None:
    if name in runs and runs[name].notna().any():
        curve = runs.dropna(subset=name).groupby("update")[name].agg(["mean", "min", "max"])
        axes.plot(curve.index, curve["mean"], linewidth=1.6, **style)
        if band and len(curve) > 1:
            axes.fill_between(
                curve.index, curve["min"], curve["max"], color=style["color"], alpha=0.15, lw=0
            )
        elif band:
            axes.vlines(curve.index, curve["min"], curve["max"], color=style["color"], alpha=0.5)


def _behavior(axes: Axes, study: Study, column: str, end: float) -> Styles:
    """Draws the policy that made the data, and returns its legend entry."""
    style: dict[str, Any] = {"color": "black", "ls": "--", "linewidth": 1.1}
    curves = [study.datasets[name].behavior_curve for name in study.columns[column]]
    if all(curves):
        curve = pd.DataFrame(curves).mean().sort_index()
        axes.plot(curve.index * end, curve, **style)
    elif (level := study.behavior_return(column)) is not None:
        axes.axhline(level, **style)
    elif (level := study.logged_return(column)) is not None:
        style["ls"] = "-."
        axes.axhline(level, **style)
        return {"logged episodes": style}
    else:
        return {}
    return {"behavior": style}
