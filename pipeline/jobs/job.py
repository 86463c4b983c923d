"""A job is a function of its settings, its inputs' content and its code, and is named by them."""

import functools
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.errors import UserError
from pipeline.core.files import digest, file_digest
from pipeline.core.settings import Settings
from pipeline.jobs.code import NUMERICS, code_digest, versions


class Context(NamedTuple):
    """What a job's function is told besides its settings and inputs."""

    device: str = "cpu"
    checkpoint: bytes | None = None


class Step(NamedTuple):
    """What a job's function yields after each short stretch of work."""

    done: int
    total: int
    files: Mapping[str, bytes] = {}
    metrics: Mapping[str, float] = {}
    save: Callable[[], bytes] | None = None  # gives a checkpoint that resumes from here


class Input(NamedTuple):
    digest: str
    load: Callable[[], Any]
    size: int = 0  # bytes in memory, shared by the workers on a machine


Function = Callable[..., Iterator[Step]]


@dataclass(frozen=True, eq=False)
class Job:
    label: str
    output: Path
    function: Function  # (settings, context, **inputs)
    settings: Settings
    inputs: Mapping[str, Input] = field(default_factory=dict)
    modules: tuple[str, ...] = ()  # code that the function loads by name
    assets: tuple[Path, ...] = ()  # files that this code opens by itself
    packages: tuple[str, ...] = NUMERICS
    memory: int = 0  # bytes of its own, beyond the interpreter's

    @functools.cached_property
    def stack(self) -> "Stack":
        return _stack((self.function.__module__, *self.modules), self.packages)

    @functools.cached_property
    def recipe(self) -> str:
        """Names what the job is asked to do, whatever its data and code."""
        return recipe(self.function, self.settings)

    @functools.cached_property
    def fingerprint(self) -> str:
        inputs = {name: given.digest for name, given in self.inputs.items()}
        assets = [file_digest(path) for path in self.assets]
        return digest([self.recipe, inputs, assets, self.stack.code, self.stack.versions])


def recipe(function: Function, settings: Settings) -> str:
    return digest([function.__name__, settings.model_dump(mode="json")])


class Stack(NamedTuple):
    modules: tuple[str, ...]
    code: str
    versions: dict[str, str]

    @classmethod
    def here(cls, modules: tuple[str, ...], packages: tuple[str, ...]) -> "Stack":
        return cls(modules, code_digest(modules), versions(packages))


_stack = functools.cache(Stack.here)


@dataclass
class Report:
    """From a worker to the driver, which alone writes files and talks to MLflow."""

    done: int = 0
    total: int = 0
    files: dict[str, bytes] = field(default_factory=dict)
    metrics: list[Mapping[str, float]] = field(default_factory=list)
    checkpoint: bytes | None = None
    finished: bool = False
    error: str | None = None


def execute(
    function: Function,
    settings: Settings,
    inputs: Mapping[str, Any],
    context: Context,
    checkpoint_seconds: float,
) -> Iterator[Report]:
    """Runs a job here. Time decides when it reports and saves, never what it computes."""
    report, reported, saved = Report(), 0.0, None
    try:
        for step in function(settings, context, **inputs):
            now = time.monotonic()
            saved = saved or now
            report.done, report.total = step.done, step.total
            report.files |= step.files
            report.metrics += [step.metrics] if step.metrics else []
            if step.save and now - saved >= checkpoint_seconds:
                report.checkpoint, saved = step.save(), now
            if report.checkpoint or report.files or now - reported >= 0.5:
                yield report
                report, reported = Report(step.done, step.total), now
        report.finished = True
    except UserError as error:
        report.error = str(error)
    except Exception:
        report.error = traceback.format_exc()
    yield report
