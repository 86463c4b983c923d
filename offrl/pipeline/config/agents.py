"""An agent's entry as it applies to one dataset: its overrides, and its sweep's variants."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from offrl.core.errors import UserError, suggest
from offrl.training.sweeps import variants

SWEEP_KEYS = ("sweep", "sweep_sample", "sweep_seed")


class Variant(NamedTuple):
    entry: dict[str, Any]  # all of its settings
    swept: dict[str, Any]
    where: str
    places: dict[str, str]  # of the keys that are not directly in the agent's entry

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """An error in a key then names the place where that was written."""
        try:
            yield
        except UserError as error:
            for key, place in self.places.items():
                if str(error).startswith((f"{self.where}.{key}:", f"{self.where}.{key}.")):
                    raise UserError(str(error).replace(self.where, place, 1)) from None
            raise


def variants_of(
    entry: dict[str, Any], where: str, dataset: str, datasets: Collection[str]
) -> dict[str, Variant]:
    """By name. A key under `per_dataset` is fixed there, whatever the agent's sweep says."""
    entry = dict(entry)
    overrides = mapping(entry.pop("per_dataset", {}), f"{where}.per_dataset")
    for name in overrides.keys() - set(datasets):
        fix = suggest(str(name), datasets)
        raise UserError(f"{where}.per_dataset.{name}: no such dataset; {fix}")
    own_place = f"{where}.per_dataset.{dataset}"
    own = mapping(overrides.get(dataset, {}), own_place)
    entry, places = entry | own, dict.fromkeys(own, own_place)
    sweep, sample, seed = (entry.pop(key, None) for key in SWEEP_KEYS)
    if isinstance(sweep, dict) and "sweep" not in own:
        sweep = {key: values for key, values in sweep.items() if key not in own}
    if sweep in (None, {}):
        return {"": Variant(entry, {}, where, places)}
    sweep_place = places.get("sweep", where)
    try:
        found = variants(sweep, sample, seed or 0)
    except UserError as error:
        raise UserError(f"{sweep_place}.{error}") from None
    places |= dict.fromkeys(sweep, f"{sweep_place}.sweep")
    return {name: Variant(entry | swept, swept, where, places) for name, swept in found.items()}


def mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{where}: should be a mapping, not {value!r}")
    return value
