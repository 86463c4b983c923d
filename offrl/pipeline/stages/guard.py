"""Keeps DVC from filing a result under inputs that did not make it.

DVC hashes a stage's deps and params after the stage ends, so an edit in the meantime would leave
the old result looking current.
"""

import json
import re
from pathlib import Path
from typing import Any

from offrl.core.errors import UserError
from offrl.core.files import file_digest, files_under
from offrl.pipeline.config import layout
from offrl.pipeline.config.digests import Digests
from offrl.pipeline.config.names import read_yaml
from offrl.pipeline.config.params import load_params

_SMALL_FILE = 1_000_000


class InputGuard:
    """Made before a stage imports or reads anything, and checked before its work is accepted."""

    def __init__(self, stage: str, names: tuple[str, ...]) -> None:
        self.stage, self.names = stage, names
        self.digests, self._at_start = self._read()
        self._code = self.digests.for_dvc(stage)
        self._record_for_dvc(self.digests)

    def check(self) -> None:
        digests, now = self._read()
        self._refuse(
            [key for key in now | self._at_start if now.get(key) != self._at_start.get(key)]
        )
        self._record_for_dvc(digests)

    def check_code(self) -> None:
        """Before jobs start: their fingerprints must name the code that was imported."""
        self._refuse(["code"] * (Digests(self.digests.params).for_dvc(self.stage) != self._code))

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise UserError(
                f"{', '.join(sorted(changed)[:3])} changed while this stage ran, so its output is "
                "not recorded; run `dvc repro` again, and finished work that applies is reused"
            )

    def _record_for_dvc(self, digests: Digests) -> None:
        """`dvc repro --single-item` skips the stage that would do this."""
        recorded = json.loads(layout.VERSIONS.read_bytes()) if layout.VERSIONS.exists() else {}
        if any(_look_up(recorded, key) != _look_up(self._code, key) for key in self._code_keys):
            digests.record()

    def _read(self) -> tuple[Digests, dict[str, Any]]:
        text = layout.PARAMS.read_text(encoding="utf-8")
        params, digests = read_yaml(text), Digests(load_params(text))
        stage = read_yaml(layout.STAGES)["stages"][self.stage]
        values: dict[str, Any] = {"item": dict(zip(("dataset", "agent"), self.names, strict=False))}
        if "foreach" in stage:
            section = stage["foreach"].strip("${}")
            values = {"key": self.names[0], "item": _look_up(params, f"{section}.{self.names[0]}")}
            stage = stage["do"]

        def filled(text: str) -> str:
            return re.sub(r"\$\{(.+?)\}", lambda match: str(_look_up(values, match[1])), text)

        inputs, code = {}, digests.for_dvc(self.stage)
        self._code_keys: list[str] = []
        for entry in stage.get("params", []):
            if isinstance(entry, str):
                inputs[f"{filled(entry)} in params.yaml"] = _look_up(params, filled(entry))
            else:
                self._code_keys += map(filled, entry.get(layout.VERSIONS.name, []))
        inputs |= {f"the code of {key}": _look_up(code, key) for key in self._code_keys}
        for file in (
            file for dep in stage.get("deps", []) for file in files_under(Path(filled(dep)))
        ):
            status = file.stat()
            small = status.st_size < _SMALL_FILE
            inputs[str(file)] = file_digest(file) if small else (status.st_size, status.st_mtime_ns)
        return digests, inputs


def _look_up(tree: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
