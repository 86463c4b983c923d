"""Which source files and package versions a piece of work depends on, found without importing."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pipeline.core.files import digest, file_digest, files_under

PACKAGE = "pipeline"
# The packages whose versions shape a result.
NUMERICS = ("torch", "numpy")
NUMERICS_AND_SIMULATORS = (*NUMERICS, "gymnasium", "mujoco")
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*")


def versions(packages: Iterable[str]) -> dict[str, str]:
    # A build's suffix, such as +cpu, says where it runs, which results do not depend on by name.
    return {name: importlib.metadata.version(name).partition("+")[0] for name in packages}


def source_files(modules: Iterable[str]) -> dict[str, Path]:
    """These modules, and all that they import from offrl or from the user's own code.

    A user's package counts whole, with its model files, since Gymnasium loads those by name.
    Keys are paths from the import root, so they are the same in every copy of a project.
    """
    found: dict[str, Path] = {}
    roots = set(modules)
    waiting, seen = list(roots), set()
    while waiting:
        module = waiting.pop()
        top = module.partition(".")[0]
        if module in seen or top in sys.stdlib_module_names:
            continue
        seen.add(module)
        spec = _find(module if top == PACKAGE else top)
        if spec is None:
            continue
        places = [Path(place) for place in spec.submodule_search_locations or ()]
        if spec.origin and (top == PACKAGE or not places):
            places = [Path(spec.origin)]
        for place in places:
            installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
            if installed and top != PACKAGE and module not in roots:
                continue
            root = Path(__file__).parents[2] if top == PACKAGE else place.parent
            for file in files_under(place):
                if file.suffix in (".py", ".xml"):
                    found[file.relative_to(root).as_posix()] = file
                if file.suffix == ".py" and (top == PACKAGE or not installed):
                    waiting += _imports(file.read_bytes())
    return dict(sorted(found.items()))


def copy_sources(modules: Iterable[str], target: Path) -> None:
    """Makes `target` a folder from which these modules can be imported."""
    package = Path(__file__).parents[1]
    markers = {str(path.relative_to(package.parent)): path for path in package.rglob("__init__.py")}
    for name, path in (markers | source_files(modules)).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)


def code_digest(modules: Iterable[str]) -> str:
    return digest({name: file_digest(path) for name, path in source_files(modules).items()})


@functools.cache
def _find(module: str) -> ModuleSpec | None:
    parent = module.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(module) if module not in ("", "__main__") else None
    package = _find(parent)
    places = package.submodule_search_locations if package else None
    return PathFinder.find_spec(module, places) if places else None


@functools.cache
def _imports(source: bytes) -> list[str]:
    try:
        return list(_imported_by(ast.parse(source)))
    except SyntaxError:
        return []  # importing it will say what is wrong


def _imported_by(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and (named := _ENTRY_POINT.fullmatch(str(node.value))):
            yield named[1]
