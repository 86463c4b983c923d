"""Each agent's colour and marker, which follow from its name and so hold across reports."""

from collections.abc import Sequence
from typing import NamedTuple

from offrl.core.files import digest

# Okabe and Ito's colours, some of Paul Tol's, and grey: all safe for colour-blind readers.
_COLOURS = {
    "bcq": "#0072B2",
    "ddpg": "#D55E00",
    "bc": "#009E73",
    "td3_bc": "#CC79A7",
    "iql": "#E69F00",
    "cql": "#56B4E9",
    "rebrac": "#332288",
    "vae_bc": "#999933",
    "dqn": "#882255",
    "td3": "#999999",
}
_MARKERS = "soD^vP*<>X"


class AgentStyle(NamedTuple):
    color: str
    marker: str


def agent_styles(agents: Sequence[str]) -> dict[str, AgentStyle]:
    """The usual names own their colours. Any other takes the first free one from its hash on."""
    owners, colours = list(_COLOURS), list(_COLOURS.values())
    count, places = len(colours), {name: owners.index(name) for name in agents if name in owners}
    for name in sorted(set(agents) - set(owners)):
        # Past ten agents the colours come round again, with other markers.
        lap, start = len(places) // count * count, int(digest(name), 16)
        tried = (lap + (start + step) % count for step in range(count))
        places[name] = next(place for place in tried if place not in places.values())
    return {
        name: AgentStyle(colours[place % count], _MARKERS[(place + place // count) % count])
        for name, place in places.items()
    }
