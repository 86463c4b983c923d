"""What the figures share: their style, their grid, and a scale for values that run away."""

import io
import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, SymmetricalLogLocator

GREY = "#555555"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
_ACROSS = 4  # panels in a row


class Drawing(Figure):
    """A notebook shows it without pyplot, which keeps global state."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def render(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with rc_context(STYLE):
        undated = {"CreationDate": None} if kind == "pdf" else {}
        figure.savefig(file, format=kind, dpi=130, metadata=undated)
    return file.getvalue()


def panels_for(count: int) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """An upper and a lower panel for each of `count` things, wrapped into rows."""
    bands = math.ceil(count / _ACROSS)
    across = math.ceil(count / bands)
    figure = Drawing((max(3.3 * across, 5.5), 5.2 * bands + 0.6), layout="constrained")
    grid = figure.add_gridspec(2 * bands, across)
    places = [divmod(index, across) for index in range(count)]
    return figure, [
        (figure.add_subplot(grid[2 * band, x]), figure.add_subplot(grid[2 * band + 1, x]))
        for band, x in places
    ]


def wrapped(name: str) -> str:
    return textwrap.fill(name, 28)


def fit_values(axes: Axes, shown: pd.Series, reference: pd.Series | None) -> None:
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
