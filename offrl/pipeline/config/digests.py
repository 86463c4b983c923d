"""The one authority on whether code has changed, for the jobs' fingerprints and for DVC alike.

DVC reads these digests from versions.json, as params of each stage.
"""

import functools
import glob
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from offrl.core.errors import UserError
from offrl.core.files import digest, file_digest, files_under, json_bytes, write_atomically
from offrl.core.modules import module_of
from offrl.core.spaces import EnvSpec
from offrl.pipeline.config import layout
from offrl.pipeline.config.catalogue import STAGES
from offrl.pipeline.config.graph import Graph, Node
from offrl.pipeline.config.params import Params
from offrl.pipeline.jobs import code
from offrl.pipeline.jobs.job import Code
from offrl.pipeline.jobs.probe import probe

_LARGE_FILE = 1_000_000


class Digests:
    """Each is computed once, so one object describes the code at one moment."""

    def __init__(self, params: Params) -> None:
        self.params, self.graph = params, Graph(params)
        self._package = code.package_digest()
        self._stage = functools.cache(self._find_stage)
        self._of_jobs = functools.cache(self._find_job)
        self._of_algorithms = functools.cache(self._find_algorithm)
        self._of_envs = functools.cache(self._find_env)

    def job(self, stage: str, *algorithms: str | None, env: EnvSpec | None = None) -> Code:
        parts = [*map(self._of_algorithms, dict.fromkeys(algorithms))]
        parts.append(self._of_envs(env and env.model_dump_json()))
        return Code(
            digest([self._of_jobs(stage), *(part.digest for part in parts)]),
            tuple(module for part in parts for module in part.modules),
            {name: path for part in parts for name, path in part.files.items()},
        )

    def for_dvc(self, *stages: str) -> dict[str, Any]:
        """Of these stages, and of what each entry in params.yaml adds to them."""
        params = self.params
        return {
            "stages": {stage: self._stage(stage) for stage in stages if stage != "publish"},
            "behaviors": {
                name: digest([self._behavior(name), self._unseen(("behave", name))])
                for name in params.behaviors
            },
            "datasets": {name: self._file(layout.buffer(name)) for name in params.datasets},
            "mixtures": {name: self._file(layout.mixture(name)) for name in params.mixtures},
            "agents": {name: self._agent(name) for name in params.agents},
            "policies": digest([self._policy(name) for name in params.policies]),
        }

    def record(self) -> None:
        found = {"packages": code.versions(code.NUMERICS_AND_SIMULATORS), **self.for_dvc(*STAGES)}
        write_atomically(layout.VERSIONS, json_bytes(found))

    def _find_job(self, name: str) -> str:
        stage = STAGES[name]
        packages = code.NUMERICS_AND_SIMULATORS if stage.simulates else code.NUMERICS
        functions = [*stage.jobs, "inputs.buffer_input"] if stage.jobs else []
        own = self._remembered(["job", name], lambda: [*map(code.function_digest, functions)])
        return digest([own, code.versions(packages)])

    def _find_stage(self, name: str) -> str:
        """An edit to how jobs are built reruns the stage, which finds the unaffected ones done."""
        stage, folder = STAGES[name], Path(__file__).parents[1]
        modules = {name, *(function.partition(".")[0] for function in stage.jobs)}
        paths = [
            "config/grid",
            "config/params",
            "config/agents",
            *(f"stages/{m}" for m in sorted(modules)),
        ]

        def building() -> list[Any]:
            sources = [code.source_digest(folder / f"{path}.py") for path in paths]
            return [sources, stage.writer and code.function_digest(stage.writer)]

        return digest([self._of_jobs(name), self._remembered(["stage", name], building)])

    def _remembered(self, key: list[str], compute: Callable[[], Any]) -> Any:
        """For what depends on offrl's own source alone, which takes half a second to parse."""
        memo = layout.work() / "digests" / self._package / digest(key)
        if memo.exists():
            return json.loads(memo.read_bytes())
        found = compute()
        if code.package_digest() == self._package:
            write_atomically(memo, json_bytes(found))
        return found

    def _algorithms(self, section: str, name: str) -> str:
        return digest(
            [self._of_algorithms(a).digest for a in self.params.algorithms(section, name)]
        )

    def _agent(self, name: str) -> str:
        unseen = [self._unseen(("train", dataset, name)) for dataset in self.params.datasets]
        return digest([self._algorithms("agents", name), list(filter(None, unseen))])

    def _unseen(self, node: Node) -> list[Any]:
        """All that decides a stage's `start_from` and `replay`, which cannot be deps in DVC."""
        graph, unseen = self.graph, self.graph.inputs(node)[1]
        upstream = graph.upstream(unseen)
        paths = [*unseen, *(p for other in upstream for own in graph.inputs(other) for p in own)]
        files = [file for path in graph.own_files(paths) for file in files_under(path)]
        return [*map(self._entry, upstream), *map(_content, files)]

    def _entry(self, node: Node) -> list[Any]:
        (kind, *_, name), params = node, self.params
        own: list[Any]
        if kind == "train":
            own = [params.agents[name], dict(params.train), self._algorithms("agents", name)]
        elif kind == "behave":
            own = [params.behaviors[name], params.env, self._behavior(name)]
        elif kind == "collect":
            own = [params.datasets[name], params.env, self._file(layout.buffer(name))]
        else:
            own = [params.mixtures[name].model_dump(), self._file(layout.mixture(name))]
        return [node, self._stage(kind), repr(own)]

    def _policy(self, name: str) -> list[Any]:
        """DVC cannot list a section's files as deps of one stage, so their content is here."""
        entry = self.params.policies[name]
        return [name, entry.datasets, Path(entry.source).is_file() and _content(Path(entry.source))]

    def _behavior(self, name: str) -> str:
        return digest([self._algorithms("behaviors", name), self._named_at(f"behaviors.{name}")])

    def _file(self, path: Path) -> str:
        """Data inherits its sources' environment, and a rollout its behavior's algorithm."""
        if behavior := next(
            (n for n in self.params.behaviors if path.is_relative_to(layout.BEHAVIORS / n)), None
        ):
            return self._behavior(behavior)
        if (sources := self.params.made_files().get(path)) is None:
            return self._of_envs(next(self._stated_by(path), None)).digest
        section = "datasets" if path.parent == layout.BUFFERS else "mixtures"
        return digest([self._named_at(f"{section}.{path.stem}"), *map(self._file, sources)])

    def _stated_by(self, path: Path) -> Iterator[str]:
        if path.suffix == ".parquet":
            from offrl.datasets.parquet import is_buffer, read_header

            env = read_header(path)[0].spec.env if is_buffer(path) else None
            if env and (not module_of(env.id) or env.id in self.params.own_code()):
                yield env.model_dump_json()

    def _named_at(self, place: str) -> list[str]:
        envs = [env for where, _, env in self.params.environments() if env and where == place]
        return [self._of_envs(env.model_dump_json()).digest for env in envs]

    def _find_algorithm(self, name: str | None) -> Code:
        if name is None:
            return Code()
        if module := module_of(name):
            return _code([module, "offrl.blocks"], self._patterns(name, None))
        module = f"offrl.algorithms.{name}"
        return Code(self._remembered([module], lambda: _code([module], []).digest), (module,))

    def _find_env(self, text: str | None) -> Code:
        if text is None:
            return Code()
        env, patterns = EnvSpec.model_validate_json(text), []
        if (module := module_of(env.id)) or _holds_text(env.kwargs):
            patterns = self._patterns(env.id, env.kwargs)
        for where, entry, named in self.params.environments():
            for name in entry.env_files if (named or env).id == env.id else ():
                if not Path(name).exists():
                    raise UserError(f"params.yaml: {where}.env_files: '{name}' does not exist")
                patterns += [glob.escape(str(file)) for file in files_under(Path(name))]
        return _code([module] if module else [], patterns)

    def _patterns(self, name: str, env_kwargs: dict[str, Any] | None) -> list[str]:
        """What a trial run reads. The trial is repeated whenever any of that has changed."""
        modules = list(filter(None, [module_of(name)]))
        if modules and name not in self.params.own_code():
            raise UserError(f"the data asks for '{name}', which params.yaml does not name")
        memo = layout.work() / "probes" / digest([name, env_kwargs])
        patterns, then = json.loads(memo.read_bytes()) if memo.exists() else ([], None)
        if _code(modules, patterns).digest != then:
            if (patterns := probe(name, env_kwargs)) is None:
                return []
            write_atomically(memo, json_bytes([patterns, _code(modules, patterns).digest]))
        return patterns


def _holds_text(value: Any) -> bool:
    """Only text can name a file."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, str) or any(map(_holds_text, inner))


def _code(modules: list[str], patterns: list[str]) -> Code:
    matches = (Path(match) for pattern in patterns for match in glob.glob(pattern, recursive=True))
    opened = {path.as_posix(): path for path in matches if path.is_file()}
    contents = {
        (Path(name).name, _content(path))
        for name, path in [*code.source_files(modules).items(), *opened.items()]
    }
    inside = {
        n: path for n, path in opened.items() if not path.is_absolute() and ".." not in path.parts
    }
    return Code(digest(sorted(contents)), tuple(modules), inside)


def _content(path: Path) -> str:
    if (status := path.stat()).st_size < _LARGE_FILE:
        return code.source_digest(path)
    memo = (
        layout.work()
        / "digests"
        / digest([str(path.resolve()), status.st_size, status.st_mtime_ns])
    )
    if not memo.exists():
        write_atomically(memo, file_digest(path).encode())
    return memo.read_text()
