"""Finds the files that a user's environment or algorithm reads, by running it in a fresh process.

The result is a list of glob patterns. An environment may pick one of many files at each reset, so
a folder that it lists counts whole, and so do names that differ from a file's only in a number.
"""

import glob
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from xml.etree import ElementTree

from offrl.core.modules import import_named, module_of
from offrl.pipeline.jobs.code import PACKAGE, is_installed, source_files
from offrl.pipeline.jobs.processes import kill_family

_RESETS, _STEPS = 10, 100
_NOT_THE_USERS = (
    sysconfig.get_path("stdlib"),
    str(PACKAGE),
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/share/",
)


def probe(name: str, env_kwargs: dict[str, Any] | None) -> list[str] | None:
    """`env_kwargs` is None for an algorithm. If the code fails, its stage will say why."""
    with tempfile.TemporaryDirectory() as folder:
        out, quiet = Path(folder, "found.json"), subprocess.DEVNULL
        command = [sys.executable, "-m", __name__, str(out), json.dumps([name, env_kwargs])]
        child = subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True)
        try:
            child.wait()
        finally:
            kill_family(child.pid)
        return json.loads(out.read_bytes()) if out.exists() else None


class _Watcher:
    def __init__(self, name: str) -> None:
        self.own = {
            str(path.parent) for path in source_files(filter(None, [module_of(name)])).values()
        }
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.patterns: set[str] = set()

    def is_users(self, path: str) -> bool:
        if path.startswith(("<", *_NOT_THE_USERS)) or "__pycache__" in path:
            return False
        folder = os.path.dirname(path)
        return "-packages" not in folder or (
            folder in self.own and not folder.endswith("-packages")
        )

    def for_user(self, frame: FrameType | None) -> bool:
        """Whether the user's code asked for this, and not some package as it is imported."""
        while frame and "importlib" not in frame.f_code.co_filename:
            if self.is_users(frame.f_code.co_filename):
                return True
            frame = frame.f_back
        return False

    def on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        watched = (
            "open",
            "os.listdir",
            "os.scandir",
            "glob.glob",
            "pathlib.Path.glob",
            "sqlite3.connect",
        )
        if event not in watched or not isinstance(arguments[0], str | os.PathLike):
            return
        if self.for_user(sys._getframe(1)):
            path = os.path.abspath(arguments[0])
            if event == "glob.glob":
                self.patterns.add(path)
            elif event == "pathlib.Path.glob":
                self.patterns.add(os.path.join(glob.escape(path), str(arguments[1])))
            elif event.startswith("os."):
                self.patterns |= {os.path.join(glob.escape(path), "*")} - {os.path.abspath("*")}
            elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self.written.add(path)
            else:
                self.read.add(path)

    def on_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Packages such as h5py and MuJoCo open files in C, unseen. So their arguments count."""
        values: list[Any] = []
        if event == "call" and frame.f_back and self.is_users(frame.f_back.f_code.co_filename):
            values = (
                list(frame.f_locals.values())
                if is_installed(Path(frame.f_code.co_filename))
                else []
            )
        elif event == "c_call" and self.is_users(frame.f_code.co_filename):
            package = (getattr(function, "__module__", None) or "builtins").partition(".")[0]
            if package not in {*sys.stdlib_module_names, "numpy"}:
                named = (frame.f_globals.get(name) for name in frame.f_code.co_names)
                values = [*frame.f_locals.values(), *frame.f_code.co_consts, *named]
        self.read |= set(map(os.path.abspath, _paths_in(values)))

    def found(self) -> list[str]:
        imported = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        data = {file for path in self.read - self.written for file in _with_assets(path)}
        patterns = {
            glob.escape(os.path.abspath(path)) for path in imported if isinstance(path, str)
        }
        for folder, name in map(os.path.split, data):
            numbered = re.sub(r"\d+(?=.*\.)", "[0-9]*", glob.escape(name))
            patterns |= {os.path.join(glob.escape(folder), numbered)}
        here = os.path.join(glob.escape(os.getcwd()), "")
        return sorted(
            pattern.removeprefix(here)
            for pattern in patterns | self.patterns
            if self.is_users(pattern)
            and self.written.isdisjoint(glob.glob(pattern, recursive=True))
        )


def _paths_in(value: Any, depth: int = 4) -> Iterator[str]:
    if isinstance(value, str | Path) and len(str(value)) < 4096 and os.path.isfile(value):
        yield str(value)
    elif depth and isinstance(value, list | tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(inner, depth - 1)


def _with_assets(path: str) -> set[str]:
    """A MuJoCo model names further files: included models, meshes and textures."""
    found, folders = [path] if os.path.isfile(path) else [], [os.path.dirname(path)]
    for file in found:
        for element in ElementTree.parse(file).iter() if file.endswith(".xml") else ():
            for key, value in element.attrib.items():
                if key.endswith("dir"):
                    folders.append(os.path.join(folders[0], value))
                elif key.startswith("file"):
                    places = (os.path.join(f, value) for f in (*folders, os.path.dirname(file)))
                    found += set(map(os.path.abspath, filter(os.path.isfile, places))) - set(found)
    return set(found)


def _try_out(name: str, env_kwargs: dict[str, Any] | None) -> list[str]:
    if env_kwargs is None:
        import offrl.blocks  # noqa: F401 (before the watching starts, which would slow it)
    else:
        from offrl.core.spaces import EnvSpec
        from offrl.simulators.simulator import Simulator
    watcher = _Watcher(name)
    sys.addaudithook(watcher.on_audit)
    sys.setprofile(watcher.on_call)
    import_named(name)
    if env_kwargs is not None:
        env: Any = (simulator := Simulator(EnvSpec(id=name, kwargs=env_kwargs))).env
        env.action_space.seed(0)
        for seed in range(_RESETS):
            simulator.reset(seed)
            for _ in range(1 if seed else _STEPS):
                if any(env.step(env.action_space.sample())[2:4]):
                    break
        given = [env_kwargs, getattr(env.unwrapped, "fullpath", None)]
        watcher.read |= set(map(os.path.abspath, _paths_in(given)))
        env.close()
    sys.setprofile(None)
    return watcher.found()


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_try_out(*json.loads(sys.argv[2]))))
    os._exit(0)  # whatever threads and processes the environment has left
