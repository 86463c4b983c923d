"""A behavior that starts from an offline run: its curves, joined to that run's."""

from typing import NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.ticker import EngFormatter, MaxNLocator

from offrl.reporting.drawing import GREY, STYLE, Drawing, fit_values
from offrl.reporting.numbers import number

_COLOUR = "#0072B2"


class FineTune(NamedTuple):
    source: str
    replay: str | None
    offline: list[dict[str, float]]  # empty unless the source is a run of this experiment
    online: list[dict[str, float]]

    def sentence(self) -> str:
        replays = f", and replays {self.replay}" if self.replay else ""
        text = f"It starts from {self.source}{replays}."
        if not self.online:
            return f"{text} It diverged before its first snapshot."
        last, before = self.online[-1], self.offline[-1].get("return") if self.offline else None
        after = f"{number(last['return'])} after {last['update']:,.0f} steps online"
        return f"{text} Its return is {after}" + (
            "." if before is None else f", and was {number(before)}."
        )


@rc_context(STYLE)
def fine_tune_figure(fine_tune: FineTune) -> Drawing:
    join = fine_tune.offline[-1]["update"] if fine_tune.offline else 0
    online = [row | {"update": join + row["update"]} for row in fine_tune.online]
    curve = pd.DataFrame([*fine_tune.offline, *online])
    curve = curve.reindex(columns=["update", "return", "value_estimate", "true_value"])
    figure = Drawing(2, 2.8)
    (returns,), (values,) = (figure.panels(tile, title=0.15) for tile in range(2))
    returns.plot("update", "return", "o-", data=curve, color=_COLOUR, ms=3)
    values.plot("update", "value_estimate", "o-", data=curve, color=_COLOUR, ms=3, label="estimate")
    values.plot("update", "true_value", ":", data=curve, color=_COLOUR, label="true value")
    returns.set(ylabel="return")
    values.set(ylabel="value")
    values.legend(frameon=False)
    fit_values(values, curve["value_estimate"], curve["true_value"])
    for axes in (returns, values):
        axes.axvline(join, color=GREY, linewidth=0.8)
        axes.set(xlabel="offline updates, then online steps", xlim=(0, None))
        axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
        axes.text(join, 1, " online", transform=axes.get_xaxis_transform(), color=GREY, va="bottom")
    return figure
