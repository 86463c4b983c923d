"""Which graphics cards torch can really use.

torch counts a card whose driver or architecture is too old for it, and a process that has started
CUDA cannot fork workers. So a child process tries a kernel on each card.
"""

import functools
import json
import logging
import subprocess
import sys

import torch

from offrl.core.errors import UserError
from offrl.core.settings import Recipe

_PATIENCE_SECONDS = 120
_WIDE_UNITS = 200


def device_for(recipe: Recipe, wanted: str) -> str:
    """With narrow networks a core is about as fast as a card, at which jobs must take turns."""
    widths = [
        units
        for key, sizes in recipe.config.items()
        if key.endswith("hidden") and isinstance(sizes, list | tuple)
        for units in sizes
    ]
    return "cpu" if wanted == "auto" and 0 < max(widths, default=0) < _WIDE_UNITS else wanted


def usable_cards(wanted: str) -> dict[str, int]:
    """The free bytes of each, by device name. None means the CPU."""
    if wanted == "cpu":
        return {}
    cards, faults = _probe()
    if wanted == "cuda" and not cards:
        reason = "; ".join(faults) or "torch sees no CUDA device here"
        raise UserError(f"device is cuda, but {reason}; use auto or cpu")
    if faults:
        using = ", ".join(cards) or "the CPU"
        logging.getLogger(__name__).warning("using %s, because %s", using, "; ".join(faults))
    return cards


@functools.cache
def _probe() -> tuple[dict[str, int], list[str]]:
    if not torch.backends.cuda.is_built():
        return {}, []
    try:
        command = [sys.executable, "-P", "-m", __name__]
        child = subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS, check=True)
    except subprocess.SubprocessError:
        return {}, ["a test kernel crashed or hung on the GPU"]
    return json.loads(child.stdout.splitlines()[-1])


def _try_each_card() -> tuple[dict[str, int], list[str]]:
    cards, faults = {}, []
    for name in (f"cuda:{index}" for index in range(torch.cuda.device_count())):
        try:
            ones = torch.ones(8, 8, device=name)
            (ones @ ones).relu().sum().item()
            cards[name] = torch.cuda.mem_get_info(name)[0]
        except Exception as error:  # CUDA's faults come as several kinds
            faults.append(f"{name} cannot run torch's kernels ({str(error).splitlines()[0]})")
    return cards, faults


if __name__ == "__main__":
    print(json.dumps(_try_each_card()))
