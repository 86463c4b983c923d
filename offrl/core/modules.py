"""The user's own modules, as in `my_module:MyEnv-v0` and `my_module:MyAgent`.

Buffers and snapshots hold such names too, and may come from anyone. So a module is imported only
where the user names it, and everything else looks among those that are imported already.
"""

import importlib
import sys
from types import ModuleType

from offrl.core.errors import UserError


def module_of(name: str) -> str | None:
    return name.partition(":")[0] if ":" in name else None


def import_named(name: str) -> None:
    """For a name that the user gave."""
    if module := module_of(name):
        try:
            importlib.import_module(module)
        except Exception as error:  # it runs the user's own code, which may raise anything
            raise UserError(f"cannot import '{module}': {error!r}") from error


def imported(module: str) -> ModuleType:
    if module not in sys.modules:
        raise UserError(
            f"it needs the module '{module}', which is never imported at a file's request. If you "
            f"trust that module, name it in params.yaml, pass `--import {module}`, or in Python "
            "import it first"
        )
    return sys.modules[module]
