"""The value pairs, and each dataset's portrait."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from offrl.core.ranks import rank_correlation
from offrl.reporting.drawing import GREY, STYLE, Drawing, fit_values, two_panels, wrapped
from offrl.reporting.study import DatasetProfile, Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.verdicts import RUN


@rc_context(STYLE)
def pairs_figure(study: Study, column: str) -> Drawing | None:
    """Each pair's estimate against what it should be, and its error against action distance."""
    check, label = ("true_value", "true value") if study.env(column) else ("fqe_pair_value", "FQE")
    names = ["value_estimate", check]
    pairs = study.pairs.reindex(columns=[*RUN, "action_distance", *names])
    pairs = pairs[pairs["dataset"].isin(study.columns[column])]
    cells = {agent: pairs[pairs["agent"] == agent].dropna(subset=names) for agent in study.agents}
    cells = {agent: cell for agent, cell in cells.items() if len(cell)}
    if not cells:
        return None
    figure, panels = two_panels(len(cells), heading=0.3)
    figure.suptitle(column, y=1 - 0.08 / figure.get_figheight())
    furthest = max(cell["action_distance"].fillna(0).max() for cell in cells.values()) or 1
    for (agent, cell), (above, below) in zip(cells.items(), panels, strict=True):
        style: Any = {
            "color": agent_styles(study.agents)[agent].color,
            "s": 12,
            "alpha": 0.6,
            "linewidths": 0,
        }
        estimate, truth = cell["value_estimate"], cell[check]
        above.scatter(truth, estimate, **style)
        diagonal = np.linspace(truth.min(), truth.max())
        above.plot(diagonal, diagonal, color="black", linewidth=0.8)
        by_run = cell.groupby(["dataset", "seed"])
        rho = pd.Series(
            rank_correlation(run["value_estimate"], run[check]) for _, run in by_run
        ).mean()
        title = wrapped(agent) + (f", ρ = {rho:.2f}" if math.isfinite(rho) else "")
        above.set(title=title, xlabel=label, ylabel="value estimate")
        fit_values(above, estimate, truth)
        if cell["action_distance"].isna().all():
            below.set_axis_off()  # start states have no logged action
            continue
        below.scatter(cell["action_distance"], estimate - truth, **style)
        below.axhline(0, color="black", linewidth=0.8)
        below.set_xlim(-0.03 * furthest, 1.03 * furthest)
        below.set(xlabel="distance from the logged action", ylabel=f"estimate − {label}")
        fit_values(below, estimate - truth, truth)
    return figure


@rc_context(STYLE)
def dataset_figure(profile: DatasetProfile) -> Drawing:
    figure = Drawing(2, 2.2)
    (returns,), (actions,) = map(figure.panels, range(2))
    returns.stairs(*np.histogram(profile.returns, 30), fill=True, color=GREY)
    returns.xaxis.set_major_locator(MaxNLocator(4))
    returns.set(xlabel="logged episode return", ylabel="episodes")
    dimensions, bins = profile.coverage.shape
    if profile.summary["action"].startswith("Discrete"):
        actions.bar(range(bins), profile.coverage[0], color=GREY)
        actions.set(xlabel="action", ylabel="share of rows")
        shown = range(0, len(profile.action_names), math.ceil(bins / 4))
        actions.set_xticks(shown, [profile.action_names[i][:9] for i in shown], parse_math=False)
    else:
        extent = (-1, 1, dimensions - 0.5, -0.5)
        scale = LogNorm(1e-4, 1)  # it tells a rare action from one never taken, which stays blank
        image = actions.imshow(
            profile.coverage, "YlGnBu", scale, aspect="auto", extent=extent, interpolation="nearest"
        )
        actions.set(xlabel="action, from lower to upper bound", ylabel="dimension")
        actions.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.colorbar(image, ax=actions, fraction=0.25, label="share of rows")
    return figure
