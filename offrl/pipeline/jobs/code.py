"""Which source a piece of work runs, found without importing it, and digests of what it says."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from offrl.core.files import digest, files_under

PACKAGE = Path(__file__).parents[2]
STAGE_MODULES = "offrl.pipeline.stages"
_RESULTS_FORMAT = "offrl.pipeline.config.results"
# The packages whose versions shape a result.
NUMERICS = ("torch", "numpy")
NUMERICS_AND_SIMULATORS = (*NUMERICS, "gymnasium", "mujoco")
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*")


@functools.cache
def versions(packages: tuple[str, ...]) -> dict[str, str]:
    # A build's suffix, such as +cpu, only says where it runs.
    return {name: importlib.metadata.version(name).partition("+")[0] for name in packages}


def package_digest() -> str:
    """Of all of offrl's source, byte for byte."""
    files = sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html")])
    return digest([sys.version, *([file.name, digest(file.read_bytes())] for file in files)])


def source_digest(path: Path) -> str:
    """Comments, docstrings and layout make no difference to it."""
    return _read(path.read_bytes())[0] if path.suffix == ".py" else digest(path.read_bytes())


def function_digest(target: str) -> str:
    """Of a stage's `module.function`, its helpers there, and the library's modules that they use.

    The rest of the pipeline only decides when and where the function runs.
    """
    texts, library, waiting = {}, set(), [f"{STAGE_MODULES}.{target}"]
    while waiting:
        name = waiting.pop()
        module, _, attribute = name.rpartition(".")
        if name in texts:
            continue
        if not name.startswith("offrl."):
            texts[name] = ""
        elif name == _RESULTS_FORMAT or not name.startswith("offrl.pipeline."):
            library |= {name, module}
        elif module.startswith(STAGE_MODULES):
            texts[name], used = _definitions(_origin(module).read_bytes(), module)[attribute]
            waiting += used
    return digest([texts, {name: source_digest(p) for name, p in source_files(library).items()}])


def source_files(modules: Iterable[str]) -> dict[str, Path]:
    """These modules, and all that they import from offrl or from the user's own code.

    A user's package counts whole, with its model files, since Gymnasium loads those by name.
    Keys are paths from the import root, so they are the same in every copy of a project.
    """
    found: dict[str, Path] = {}
    roots = set(modules)
    waiting, seen = list(roots), {"offrl"}  # its `__init__` only points to all of the library
    while waiting:
        module = waiting.pop()
        top = module.partition(".")[0]
        if module in seen or top in sys.stdlib_module_names:
            continue
        seen.add(module)
        if not (spec := _find(module if top == "offrl" else top)):
            continue
        places = [Path(place) for place in spec.submodule_search_locations or ()]
        if spec.origin and (top == "offrl" or not places):
            places = [Path(spec.origin), Path(spec.origin).with_suffix(".html")]
        for place in places:
            foreign = top != "offrl" and is_installed(place)
            if foreign and module not in roots:
                continue
            root = PACKAGE.parent if top == "offrl" else place.parent
            for file in files_under(place):
                if file.suffix in (".py", ".xml") or top == "offrl":
                    found[file.relative_to(root).as_posix()] = file
                if file.suffix == ".py" and not foreign:
                    waiting += _read(file.read_bytes())[1]
    return dict(sorted(found.items()))


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def copy_sources(modules: Iterable[str], more: Mapping[str, Path], target: Path) -> None:
    """Makes `target` a folder from which these modules can be imported."""
    markers = {str(path.relative_to(PACKAGE.parent)): path for path in PACKAGE.rglob("__init__.py")}
    for name, path in {**markers, **source_files([*modules, "offrl.blocks"]), **more}.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)


@functools.cache
def _find(module: str) -> ModuleSpec | None:
    parent = module.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(module) if module not in ("", "__main__") else None
    package = _find(parent)
    places = package.submodule_search_locations if package else None
    return PathFinder.find_spec(module, places) if places else None


def _origin(module: str) -> Path:
    return PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")


@functools.cache
def _read(source: bytes) -> tuple[str, list[str]]:
    """A module's digest, and the modules that it may import."""
    try:
        tree = _without_docstrings(source)
    except SyntaxError:
        return digest(source), []  # importing it will say what is wrong
    return digest(ast.unparse(tree)), list(_imported_by(tree))


@functools.cache
def _definitions(source: bytes, module: str) -> dict[str, tuple[str, list[str]]]:
    """Each top-level name's text, and the full names of what that text refers to."""
    statements: dict[str, ast.Module] = {}
    full_names: dict[str, str] = {}
    for node in _without_docstrings(source).body:
        if isinstance(node, ast.ImportFrom):
            full_names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            statements[node.name] = ast.Module([node], [])
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.TypeAlias):
            stored = (n for n in _names(node) if isinstance(n.ctx, ast.Store))
            statements |= {name.id: ast.Module([node], []) for name in stored}
    full_names |= {name: f"{module}.{name}" for name in statements}
    return {
        name: (
            ast.unparse(tree),
            [*(full_names[n.id] for n in _names(tree) if n.id in full_names), *_imported_by(tree)],
        )
        for name, tree in statements.items()
    }


def _names(tree: ast.AST) -> Iterator[ast.Name]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Name))


def _without_docstrings(source: bytes) -> ast.Module:
    for node in ast.walk(tree := ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            del node.body[: ast.get_docstring(node, clean=False) is not None]
    return tree


def _imported_by(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and (named := _ENTRY_POINT.fullmatch(str(node.value))):
            yield named[1]
