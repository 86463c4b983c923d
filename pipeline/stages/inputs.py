"""Keeps DVC from filing a result under inputs that did not make it.

DVC hashes a stage's deps and params after the stage ends, and it knows nothing of installed
packages or of a user's own modules.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.files import digest, file_digest, files_under, json_bytes, write_atomically
from pipeline.jobs.code import NUMERICS_AND_SIMULATORS, code_digest, versions
from pipeline.storage import layout
from pipeline.storage.names import read_yaml

_SMALL_FILE = 1_000_000


class InputGuard:
    """Made before a stage imports or reads anything, and checked before its work is accepted."""

    def __init__(self, stage: str, names: tuple[str, ...]) -> None:
        self.stage, self.names = stage, names
        self._at_start = self._read()

    def check(self) -> None:
        now = self._read()
        changed = sorted(k for k in now | self._at_start if now.get(k) != self._at_start.get(k))
        if changed:
            raise UserError(
                f"{', '.join(changed[:3])} changed while this stage ran, so its output is not "
                "recorded; run `dvc repro` again, and finished work that still applies is reused"
            )

    def _read(self) -> dict[str, Any]:
        params = read_yaml(layout.PARAMS)
        stage = read_yaml(Path("dvc.yaml"))["stages"][self.stage]
        values: dict[str, Any] = {"item": dict(zip(("dataset", "agent"), self.names, strict=False))}
        if "foreach" in stage:
            section = stage["foreach"].strip("${}")
            values = {"key": self.names[0], "item": _look_up(params, f"{section}.{self.names[0]}")}
            stage = stage["do"]

        def filled(field: str) -> list[str]:
            pattern = re.compile(r"\$\{(.+?)\}")
            return [
                pattern.sub(lambda m: str(_look_up(values, m[1])), t) for t in stage.get(field, [])
            ]

        inputs = {f"{key} in params.yaml": _look_up(params, key) for key in filled("params")}
        for file in (file for dep in filled("deps") for file in files_under(Path(dep))):
            status = file.stat()
            small = status.st_size < _SMALL_FILE
            inputs[str(file)] = file_digest(file) if small else (status.st_size, status.st_mtime_ns)
        return inputs | installed(params)


def _look_up(tree: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def installed(params: Any) -> dict[str, str]:
    """Versions and digests of the code that shapes results and is not among dvc.yaml's deps."""
    found = versions(NUMERICS_AND_SIMULATORS)
    package = Path(__file__).parents[1]
    if package.parent != Path.cwd():
        found["offrl"] = digest([file_digest(f) for f in files_under(package) if f.suffix == ".py"])
    for key, value in _settings_in(params):
        if key in ("env", "algorithm") and isinstance(value, str):
            found |= {module: code_digest([module]) for module in modules_of(value)}
        elif key == "env_kwargs" and isinstance(value, dict):
            found |= {str(path): file_digest(path) for path in assets_of(value)}
    return found


def _settings_in(tree: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        yield key, value
        yield from _settings_in(value)


def modules_of(name: str) -> tuple[str, ...]:
    """The user's module in `module:Env-v0` or `module:Agent`."""
    return (name.partition(":")[0],) if ":" in name else ()


def algorithm_modules(name: str) -> tuple[str, ...]:
    return modules_of(name) or (f"pipeline.algorithms.{name}",)


def assets_of(env_kwargs: dict[str, Any]) -> tuple[Path, ...]:
    """Files that an environment is given, such as its `xml_file`."""
    return tuple(Path(v) for v in env_kwargs.values() if isinstance(v, str) and os.path.isfile(v))


def record_versions() -> list[str]:
    """Brings versions.json, which every stage depends on, up to date. Returns what had changed."""
    before = json.loads(layout.VERSIONS.read_bytes()) if layout.VERSIONS.exists() else {}
    now = installed(read_yaml(layout.PARAMS))
    if now != before:
        write_atomically(layout.VERSIONS, json_bytes(now))
    return [name for name in now if before.get(name, now[name]) != now[name]]


def require_current_versions() -> None:
    if (changed := record_versions()) and Path("dvc.lock").exists():
        raise UserError(
            f"{', '.join(changed)} changed since the results here were made; that is now noted in "
            f"{layout.VERSIONS}, so run `dvc repro` again to redo what it affects"
        )
