"""Writing files whole or not at all, and naming them by their content."""

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from offrl.core.errors import UserError


def local_path(source: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which `Path` would turn into a folder named `s3:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", text := os.fspath(source)):
        raise UserError(
            f"'{text}' is a URL, and only local files are read and written; "
            "`dvc import-url URL` fetches one and keeps track of it"
        )
    return Path(source).expanduser()


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
        if not psutil.pid_exists(int(leftover.name.split(".")[-2])):  # its writer was killed
            leftover.unlink(missing_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as file:  # Windows syncs only a file that is open for writing
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def file_digest(path: Path) -> str:
    """MD5, because that is the hash by which DVC knows the same file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def digest(value: Any) -> str:
    """Of bytes, or of anything that JSON can carry."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def files_under(path: Path) -> list[Path]:
    """The file itself, or all those in the folder, bytecode aside."""
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]
