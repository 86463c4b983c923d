"""A job is a function of its settings, its inputs' content and its code, and is named by them."""

import functools
import importlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from offrl.core.errors import UserError
from offrl.core.files import digest
from offrl.core.settings import Settings

_LARGE_CHECKPOINT = 50_000_000  # bytes


class Context(NamedTuple):
    """What a job's function is told besides its settings and inputs."""

    device: str = "cpu"
    checkpoint: bytes | None = None
    modules: tuple[str, ...] = ()


class Progress(NamedTuple):
    """What a job's function yields after each short piece of work."""

    done: int
    total: int
    files: Mapping[str, bytes] = {}
    metrics: Mapping[str, float] = {}
    save: Callable[[], bytes | None] | None = None  # gives a checkpoint that resumes from here


class Input(NamedTuple):
    digest: str
    load: Callable[[], Any]
    size: int = 0  # bytes in memory, shared by the workers on a machine


class Code(NamedTuple):
    digest: str = ""
    modules: tuple[str, ...] = ()  # the algorithm's and the environment's
    files: Mapping[str, Path] = {}  # the user's, by their paths from the project's folder


Function = Callable[..., Iterator[Progress]]


@dataclass(frozen=True, eq=False)
class Job:
    label: str
    output: Path
    function: Function  # (settings, context, **inputs)
    settings: Settings
    inputs: Mapping[str, Input] = field(default_factory=dict)
    code: Code = field(default_factory=Code)
    memory: int = 0  # bytes of its own, beyond the interpreter's
    after: tuple[Job, ...] = ()  # those whose results are among its inputs
    threads: int = 1
    device: str = "cpu"  # or "auto" or "cuda", as in `compute`

    @functools.cached_property
    def fingerprint(self) -> str:
        inputs = {name: given.digest for name, given in self.inputs.items()}
        return digest([settings_digest(self.settings), inputs, self.code.digest])


def settings_digest(settings: Settings) -> str:
    """Names what a job is asked to do, whatever its data and code."""
    return digest([type(settings).__name__, settings.model_dump(mode="json")])


@dataclass
class Message:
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
) -> Iterator[Message]:
    """Runs a job here. Time decides when it reports and saves, never what it computes."""
    from offrl.engine.numerics import repeatable  # `publish` reads job folders without torch

    message, sent, due = Message(), 0.0, None
    try:
        for module in context.modules:
            importlib.import_module(module)
        with repeatable():
            for progress in function(settings, context, **inputs):
                now = time.monotonic()
                due = due or now + checkpoint_seconds
                message.done, message.total = progress.done, progress.total
                message.files |= progress.files
                message.metrics += [{**progress.metrics, "time": time.time()}] * bool(
                    progress.metrics
                )
                if progress.save and now >= due:
                    message.checkpoint = progress.save()
                    # A behavior's holds all its rows, and would come to take most of the time.
                    size = len(message.checkpoint or b"")
                    due = now + checkpoint_seconds * max(1, size / _LARGE_CHECKPOINT)
                if message.checkpoint or message.files or now - sent >= 0.5:
                    yield message
                    message, sent = Message(progress.done, progress.total), now
        message.finished = True
    except Exception as error:
        message.error = described(error)
    yield message


def described(error: Exception) -> str:
    is_clear = isinstance(error, UserError)
    return str(error) if is_clear else "".join(traceback.format_exception(error))
