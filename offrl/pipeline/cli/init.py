"""A new experiment folder, made from the same files that offrl's own checkout runs on."""

import shutil
import subprocess
from pathlib import Path

from offrl.core.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[2]
# A wheel carries copies of the checkout's files.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").exists() else _PACKAGE.parent
_COPIED = (".dvc/config", ".dvc/.gitignore", ".dvc/plots/curves.json", ".dvcignore", ".gitignore")


def presets() -> dict[str, Path]:
    others = {path.stem: path for path in sorted((TEMPLATE / "presets").glob("*.yaml"))}
    return {"default": TEMPLATE / "params.yaml", **others}


def init_experiment(folder: Path, preset: str) -> None:
    if preset not in presets():
        raise UserError(f"unknown preset '{preset}'; {suggest(preset, presets())}")
    for name in ("params.yaml", "dvc.yaml", ".dvc"):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already; choose a new folder")
    (folder / ".dvc/plots").mkdir(parents=True)
    for name in _COPIED:
        with (folder / name).open("ab") as file:  # the user's own ignore rules stay
            file.write(b"\n" * bool(file.tell()) + (TEMPLATE / name).read_bytes())
    shutil.copyfile(presets()[preset], folder / "params.yaml")
    shutil.copyfile(TEMPLATE / "dvc.yaml", folder / "dvc.yaml")
    if shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    else:
        with (folder / ".dvc/config").open("a") as config:
            config.write("    no_scm = true\n")
    print(f"Next: cd {folder}, edit params.yaml, and run `dvc repro`.")
