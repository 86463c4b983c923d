"""Reading params.yaml as plain data, and checking the names in it.

DVC puts these names into shell commands, so each stage first runs this module, and nothing else.
"""

import copy
import functools
import io
import re
import sys
from itertools import product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from offrl.core.errors import UserError
from offrl.pipeline.config import layout

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_SECTIONS = ("behaviors", "datasets", "mixtures", "agents", "policies")


def read_yaml(source: Path | str) -> Any:
    """YAML 1.2, as DVC reads it: 3e-4 and 1e6 are numbers."""
    try:
        text = source.read_bytes() if isinstance(source, Path) else source.encode()
        return copy.deepcopy(_parsed(text, getattr(source, "name", layout.PARAMS.name)))
    except FileNotFoundError:
        raise UserError(f"no {source} here; `offrl init DIR` makes an experiment folder") from None
    except YAMLError as error:
        raise UserError(" ".join(str(error).split("To suppress")[0].split())) from None


@functools.lru_cache(maxsize=4)
def _parsed(text: bytes, name: str) -> Any:
    (stream := io.BytesIO(text)).name = name  # which errors show
    return YAML(typ="safe").load(stream)


def check_names(params: Any) -> None:
    if not isinstance(params, dict):
        raise UserError("params.yaml must be a mapping of env, seeds, datasets, agents and so on")
    names = {s: list(params[s]) if isinstance(params.get(s), dict) else [] for s in _SECTIONS}
    for section in _SECTIONS:
        for name in names[section]:
            if not (isinstance(name, str) and NAME.fullmatch(name)):
                raise UserError(
                    f"params.yaml: {section}: rename {name!r}; a name is text of up to 64 letters, "
                    "digits, '_' and '-', and starts with a letter or a digit"
                )
        _refuse_collisions(section, [(name,) for name in names[section]])
    _refuse_collisions("datasets × agents", list(product(names["datasets"], names["agents"])))


def _refuse_collisions(section: str, names: list[tuple[str, ...]]) -> None:
    # DVC joins a matrix's names with "-", and many file systems ignore letter case.
    seen: dict[str, tuple[str, ...]] = {}
    for name in names:
        other = seen.setdefault("-".join(name).lower(), name)
        if other != name:
            first, second = (" × ".join(parts) for parts in (other, name))
            raise UserError(
                f"params.yaml: {section}: '{first}' collides with '{second}'; rename one"
            )


if __name__ == "__main__":
    try:
        check_names(read_yaml(layout.PARAMS))
    except UserError as fault:
        sys.exit(f"error: {fault}")
