"""The paper's figure, the value pairs, and each dataset's portrait."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    EngFormatter,
    FixedLocator,
    FuncFormatter,
    MaxNLocator,
    SymmetricalLogLocator,
)

from pipeline.reporting.looks import looks
from pipeline.reporting.study import DatasetFacts, Study

GREY = "#555555"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
_ACROSS = 4  # panels in a row


def render(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with rc_context(STYLE):
        undated = {"CreationDate": None} if kind == "pdf" else {}
        figure.savefig(file, format=kind, dpi=130, metadata=undated)
    return file.getvalue()


def _panels(count: int) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """An upper and a lower panel for each of `count` things, wrapped into rows."""
    bands = math.ceil(count / _ACROSS)
    across = math.ceil(count / bands)
    figure = Figure((max(3.3 * across, 5.5), 5.2 * bands + 0.6), layout="constrained")
    grid = figure.add_gridspec(2 * bands, across)
    places = [divmod(index, across) for index in range(count)]
    return figure, [
        (figure.add_subplot(grid[2 * band, x]), figure.add_subplot(grid[2 * band + 1, x]))
        for band, x in places
    ]


@rc_context(STYLE)
def paper_figure(study: Study) -> Figure:
    """Return above, and estimate against true value below. Bands span the runs."""
    figure, panels = _panels(len(study.columns))
    palette, legend = looks(study.agents), {}
    for column, (above, below) in zip(study.columns, panels, strict=True):
        simulated = study.env(column) is not None
        score, check = ("return", "true_value") if simulated else ("fqe_value", "fqe_pair_value")
        for agent in study.agents:
            runs, colour = study.cell(study.results, column, agent), palette[agent].color
            style: Any = {"color": colour, "marker": palette[agent].marker, "markersize": 3}
            legend[agent] = style
            _band(above, runs, score, **style)
            if runs["value_estimate"].notna().any():
                _band(below, runs, "value_estimate", **style)
                _band(below, runs, check, band=False, color=colour, ls=":", marker="_")
            for update in runs["diverged_at"].dropna().unique():
                below.plot(
                    update,
                    1,
                    "x",
                    color=colour,
                    transform=below.get_xaxis_transform(),
                    clip_on=False,
                )
        results = study.results[study.results["dataset"].isin(study.columns[column])]
        end = max(results["update"].max(), 1)
        keys = _behavior(above, study, column, end) if simulated else {}
        keys["true value" if simulated else "FQE, same pairs"] = {"color": GREY, "ls": ":"}
        if results["diverged_at"].notna().any():
            keys["diverged"] = {"color": GREY, "ls": "", "marker": "x"}
        legend |= keys
        above.set(title=column, ylabel="return" if simulated else "FQE value at the start")
        below.set(xlabel="updates", ylabel="value estimate")
        _fit_values(below, results["value_estimate"], results.get(check))
        for axes in (above, below):
            axes.set_xlim(0, 1.03 * end)
            axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
    handles = [Line2D([], [], label=label, **style) for label, style in legend.items()]
    across = int(figure.get_figwidth() / 1.6)
    figure.legend(handles=handles, loc="outside upper center", ncols=across, frameon=False)
    return figure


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


def _behavior(axes: Axes, study: Study, column: str, end: float) -> dict[str, Any]:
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


def _fit_values(axes: Axes, shown: pd.Series, reference: pd.Series | None) -> None:
    """Linear over the reference's range and logarithmic beyond, where values run away."""
    size = reference.abs().max() if reference is not None else math.nan
    size = size if size > 0 else shown.abs().quantile(0.25)
    if size > 0 and shown.abs().max() > 6 * size:
        decade = 10.0 ** math.floor(math.log10(size))
        threshold = next(step * decade for step in (1, 2, 5, 10) if step * decade >= size)
        axes.set_yscale(
            "symlog",
            linthresh=threshold,
            linscale=max(1.5, math.log10(shown.abs().max() / threshold) / 1.5),
        )
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda y, _: f"{y:,g}" if abs(y) < 1e6 else f"{y:.0e}")
        )
        if min(shown.min(), math.inf if reference is None else reference.min()) >= 0:
            axes.set_ylim(bottom=0)
        steps = [1] if shown.abs().max() > 30 * threshold else [1, 3]
        beyond = SymmetricalLogLocator(subs=steps, base=10, linthresh=threshold)
        decades = beyond.tick_values(*axes.get_ylim())
        ticks = [
            *threshold * np.linspace(-1, 1, 5),
            *(y for y in decades if abs(y) >= 3 * threshold),
        ]
        axes.yaxis.set_major_locator(FixedLocator(ticks))
        axes.axhline(threshold, color="#bbbbbb", linewidth=0.6, zorder=0)
        axes.set_ylabel(f"{axes.get_ylabel()} (log beyond {threshold:g})")


@rc_context(STYLE)
def pairs_figure(study: Study, column: str) -> Figure | None:
    """Each pair's estimate against what it should be, and its error against action distance."""
    check, label = ("true_value", "true value") if study.env(column) else ("fqe_pair_value", "FQE")
    names = ["value_estimate", check]
    pairs = study.pairs.reindex(columns=["dataset", "agent", "action_distance", *names])
    cells = {agent: study.cell(pairs, column, agent).dropna(subset=names) for agent in study.agents}
    cells = {agent: cell for agent, cell in cells.items() if len(cell)}
    if not cells:
        return None
    figure, panels = _panels(len(cells))
    for (agent, cell), (above, below) in zip(cells.items(), panels, strict=True):
        style: Any = {
            "color": looks(study.agents)[agent].color,
            "s": 9,
            "alpha": 0.5,
            "linewidths": 0,
        }
        estimate, truth = cell["value_estimate"], cell[check]
        above.scatter(truth, estimate, **style)
        diagonal = np.linspace(truth.min(), truth.max())
        above.plot(diagonal, diagonal, color="black", linewidth=0.8)
        above.set(title=f"{column}: {agent}", xlabel=label, ylabel="value estimate")
        _fit_values(above, estimate, truth)
        if cell["action_distance"].isna().all():
            below.set_axis_off()  # start states have no logged action
            continue
        below.scatter(cell["action_distance"], estimate - truth, **style)
        below.axhline(0, color="black", linewidth=0.8)
        below.set(xlabel="policy's distance from the logged action", ylabel=f"estimate − {label}")
        _fit_values(below, estimate - truth, truth)
    return figure


@rc_context(STYLE)
def dataset_figure(facts: DatasetFacts) -> Figure:
    figure = Figure((6.4, 2.1), layout="constrained")
    returns, actions = figure.subplots(1, 2)
    returns.hist(facts.returns, bins=30, color=GREY)
    returns.set(xlabel="logged episode return", ylabel="episodes")
    dimensions, bins = facts.coverage.shape
    if facts.summary["action"].startswith("Discrete"):
        actions.bar(range(bins), facts.coverage[0], color=GREY)
        actions.set(xlabel="action", ylabel="share of rows")
        actions.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        extent = (-1, 1, dimensions - 0.5, -0.5)
        image = actions.imshow(facts.coverage, "cividis", aspect="auto", extent=extent, vmin=0)
        actions.set(xlabel="action, from lower to upper bound", ylabel="dimension")
        actions.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.colorbar(image, label="share of rows")
    return figure
