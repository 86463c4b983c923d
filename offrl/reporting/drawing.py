"""What the figures share: their style, their grid, and a scale for values that run away."""

import io
import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, SymmetricalLogLocator
from PIL import Image

GREY = "#555555"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "pdf.fonttype": 42,
}
_ACROSS, _DPI = 4, 130  # tiles in a row; dots per inch
_WIDTH = 3.4  # inches of a tile
# Room around each panel for its labels. To fit them automatically would take most of the time.
_LEFT, _RIGHT, _BELOW, _ABOVE = 0.82, 0.14, 0.46, 0.1


class Drawing(Figure):
    """A grid of equal tiles. The page shows each on its own, so that they wrap on a phone."""

    def __init__(self, count: int, height: float, heading: float = 0.0) -> None:
        """In inches. The heading is a strip above the tiles, for a title or a legend."""
        self.count, self.height, self.heading = count, height, heading
        self.bands = math.ceil(count / _ACROSS)
        self.across = math.ceil(count / self.bands)
        super().__init__((_WIDTH * self.across, height * self.bands + heading), _DPI)

    def panels(
        self, tile: int, count: int = 1, title: float = 0.0, below: float = 0.0
    ) -> list[Axes]:
        """From top to bottom, with room for a title above and for more labels below."""
        (band, place), (width, height) = divmod(tile, self.across), self.get_size_inches()
        each, top = (
            (self.height - title) / count,
            height - self.heading - band * self.height - title,
        )
        left, inner = place * _WIDTH + _LEFT, (_WIDTH - _LEFT - _RIGHT) / width
        own = (each - _BELOW - _ABOVE - below) / height
        bottoms = ((top - (index + 1) * each + _BELOW + below) / height for index in range(count))
        found = [self.add_axes((left / width, bottom, inner, own)) for bottom in bottoms]
        for axes in found:
            # Matplotlib would measure every tick label to place these, at every drawing.
            axes.yaxis.set_label_coords(-(_LEFT - 0.17) / (inner * width), 0.5)
            axes.xaxis.set_label_coords(0.5, -(0.26 + below) / (own * height))
        return found

    def _repr_png_(self) -> bytes:  # a notebook shows it without pyplot, which keeps global state
        return render(self).png


class Rendered(NamedTuple):
    png: bytes
    pdf: bytes
    tiles: list[bytes]  # as PNG


@rc_context(STYLE)
def render(figure: Drawing) -> Rendered:
    canvas, pdf = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    image, tiles = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), []
    for band, place in (divmod(tile, figure.across) for tile in range(figure.count)):
        left, top = place * _WIDTH, figure.heading + band * figure.height
        box: Any = [round(_DPI * x) for x in (left, top, left + _WIDTH, top + figure.height)]
        box[2:] = map(min, box[2:], image.size, strict=True)
        tiles.append(_png(image.crop(box)))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Rendered(_png(image), pdf.getvalue(), tiles)


def _png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "png", compress_level=3)
    return file.getvalue()


def two_panels(count: int, heading: float = 0.0) -> tuple[Drawing, list[list[Axes]]]:
    """An upper and a lower panel under a title, for each of `count` things."""
    figure = Drawing(count, 5.2, heading)
    return figure, [figure.panels(tile, 2, title=0.4) for tile in range(count)]


def wrapped(name: str) -> str:
    return textwrap.fill(name, 28, max_lines=2, placeholder="…")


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
