"""A new experiment folder, made from the same files that offrl's own checkout runs on."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.core.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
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
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.dump(_without_package_sources(yaml.load(TEMPLATE / "dvc.yaml")), folder / "dvc.yaml")
    if shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    else:
        with (folder / ".dvc/config").open("a") as config:
            config.write("    no_scm = true\n")
    print(f"Next: cd {folder}, edit params.yaml, and run `dvc repro`.")


def _without_package_sources(pipeline: Any) -> Any:
    """The package is not in the folder, so a first stage notes its digest for the others."""
    stages = pipeline["stages"]
    for stage in stages.values():
        body = stage.get("do", stage)
        body["deps"] = [dep for dep in body["deps"] if not dep.startswith("pipeline/")]
    versions = {
        "cmd": "python -m pipeline versions",
        "always_changed": True,
        "outs": [{"versions.json": {"cache": False}}],
    }
    stages.insert(0, "versions", versions)
    return pipeline
