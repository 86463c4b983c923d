"""`offrl upgrade`: gives a folder today's stages, and keeps what its user has added."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from offrl.core.files import write_atomically
from offrl.pipeline.cli.init import TEMPLATE
from offrl.pipeline.config import layout
from offrl.pipeline.config.names import read_yaml

# The modules of offrl 0.1, and where their names are now.
_MOVED = {
    "pipeline.api": "offrl",
    "pipeline.core.agent": "offrl.core.agent",
    "pipeline.core.settings": "offrl.core.settings",
    "pipeline.core.spaces": "offrl.core.spaces",
    "pipeline.blocks.soft_actor": "offrl.algorithms.families.soft_actor",
    "pipeline.blocks.twin_delayed": "offrl.algorithms.families.twin_delayed",
    "pipeline.blocks": "offrl.blocks",
    "pipeline.algorithms": "offrl.algorithms",
}
_OLD_PACKAGES = (
    "api|core|blocks|algorithms|envs|experiment|storage|replay|reporting|stages|jobs|work"
)


def upgrade_folder() -> None:
    read_yaml(layout.STAGES)  # for its message, where there is none
    if layout.is_outdated():
        _upgrade_stages()
        print("dvc.yaml is up to date now. The next `dvc repro` computes everything again.")
    else:
        print("dvc.yaml is up to date already.")
    for line in _changes_for_the_user():
        print(line)


def _upgrade_stages() -> None:
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.preserve_quotes, yaml.width = True, 1000
    theirs, ours = yaml.load(layout.STAGES), yaml.load(TEMPLATE / "dvc.yaml")["stages"]
    for position, (name, stage) in enumerate(ours.items()):
        if name in theirs["stages"]:
            old = theirs["stages"][name]
            _keep_additions(old.get("do", old), stage.get("do", stage))
            theirs["stages"][name] = stage
        elif name in (
            "versions",
            "estimate_logs",
        ):  # any other that is missing was removed on purpose
            theirs["stages"].insert(position, name, stage)
    yaml.dump(theirs, text := io.StringIO())
    write_atomically(layout.STAGES, text.getvalue().encode())


def _keep_additions(old: Any, new: Any) -> None:
    """Such as a further dep, or `frozen: true`."""
    for key, value in old.items():
        if key in ("deps", "params", "outs", "metrics"):
            ours = ("pipeline/", layout.VERSIONS.name)
            kept = [v for v in value if v not in new.get(key, []) and not str(v).startswith(ours)]
            if kept:
                new[key] = [*new.get(key, []), *kept]
        elif key == "cmd":
            commands = [c for c in _listed(value) if "python -m pipeline" not in c]
            new[key] = [*_listed(new[key]), *commands] if commands else new[key]
        else:
            new[key] = value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


def _changes_for_the_user() -> Iterator[str]:
    for name, stage in read_yaml(layout.STAGES)["stages"].items():
        if re.search(r"-m pipeline[ .]\w", str(stage)) and not Path("pipeline.py").exists():
            yield f"dvc.yaml: in stage {name}, change `python -m pipeline` to `python -m offrl`"
    for path in _user_files(Path()):
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        for number, line in enumerate(lines, 1):
            if found := re.search(
                rf"\b(?:from|import) (pipeline\.(?:{_OLD_PACKAGES})\b[\w.]*)", line
            ):
                old = next((old for old in _MOVED if found[1].startswith(old)), None)
                new = old and found[1].replace(old, _MOVED[old])
                yield f"{path}:{number}: change `{found[1]}` to " + (
                    f"`{new}`" if new else "a name in docs/library.md"
                )


def _user_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix in (".py", ".ipynb") and path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            is_ours = path.name.startswith(".") or path.name in ("mlruns", "site-packages")
            yield from () if is_ours else _user_files(path)
