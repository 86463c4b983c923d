"""A dataset's pick, in words."""

from collections.abc import Mapping
from typing import Any

from offrl.reporting.units import Units

PICK_NOTE = (
    "A pick is made among all agents, variants, seeds and snapshots. From the logs, its interval "
    "is widened for having been the best of so many. With the simulator, it is played afresh."
)


def units_of(pick: Mapping[str, Any]) -> Units:
    return Units(is_cost=pick["is_cost"], is_unbroken=pick["is_unbroken"])


def describe_pick(pick: Mapping[str, Any]) -> str:
    units, name = units_of(pick), pick["name"]
    if name is None:
        return f"Keep the current policy: none can be picked. {pick['reason']}"
    how = "from the logs alone" if pick["by"] == "logs" else "with the simulator, so not offline"
    picked = f"{name}, picked among {pick['among']:,} {how}"
    gain = f"{units.gain} in {units.measure} of {units.interval(pick, 'gain', 1)}"
    if pick["verdict"] == "better":
        text = f"Use {picked}, for a {gain}."
    elif pick["verdict"] == "cannot tell":
        text = f"Keep the current policy. Of {picked}, the logs cannot tell. {pick['reason']}"
    else:
        text = f"Keep the current policy. The best is {picked}, with a {gain}: {pick['verdict']}."
    if "true_return" in pick:
        own, best = (units.number(pick[k], units.sign) for k in ("true_return", "best_true_return"))
        other = (
            "the best of all" if pick["best"] == name else f"and {pick['best']} the best, {best}"
        )
        text += f" In the simulator it scored {own}, {other}."
    return text
