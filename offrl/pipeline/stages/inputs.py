"""A job's inputs, named by their content and loaded only if the job has to run."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from offrl.core.errors import UserError, error_context
from offrl.core.files import digest, file_digest
from offrl.datasets.parquet import read_buffer, read_header
from offrl.pipeline.config.graph import Start
from offrl.pipeline.jobs.job import Input
from offrl.policies.snapshots import policy_file


def buffer_input(path: Path) -> Input:
    header, rows = read_header(path)
    given = file_input([path], "buffer", lambda: read_buffer(path))
    return given._replace(size=rows * header.spec.row_bytes)


def start_input(start: Start | None) -> dict[str, Input]:
    if not start:
        return {}
    with error_context("start_from"):
        file = policy_file(start.path)
    return {"start": file_input([file], "bytes", file.read_bytes)}


def file_input(paths: list[Path], form: object, load: Callable[[], Any]) -> Input:
    """Something loaded from files; `form` tells it from other things loaded from the same ones."""
    marks = [_mark(path) for path in paths]

    def load_unchanged() -> Any:
        loaded = load()
        if marks != [_mark(path) for path in paths]:
            raise UserError(f"{paths[0]} changed while this stage ran; run `dvc repro` again")
        return loaded

    return Input(digest([form, [_content(mark) for mark in marks]]), load_unchanged)


def _mark(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns


@functools.cache
def _content(mark: tuple[Path, int, int]) -> str:
    return file_digest(mark[0])
