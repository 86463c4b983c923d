"""Freeing job folders. One that a running job holds is never touched."""

import time
from collections.abc import Iterable
from pathlib import Path

from offrl.core.files import files_under
from offrl.pipeline.jobs.folder import JobFolder

KEPT_BYTES = 5_000_000_000
KEPT_DAYS = 7


def job_folders(root: Path) -> list[JobFolder]:
    return [JobFolder(root, path.name) for path in sorted(root.glob("*")) if path.name != "locks"]


def size_of(folder: JobFolder) -> int:
    return sum(file.stat().st_size for file in files_under(folder.path))


def remove_idle(folders: Iterable[JobFolder]) -> None:
    for folder in folders:
        if folder.try_lock():
            folder.remove()
            folder.unlock()


def prune(root: Path, kept_bytes: int = KEPT_BYTES) -> None:
    """Of the folders that have gone unused for days, keeps only the newest that fit the budget."""
    ages = {folder: time.time() - folder.path.stat().st_mtime for folder in job_folders(root)}
    for folder in sorted(ages, key=ages.__getitem__):
        if ages[folder] > KEPT_DAYS * 86_400:
            kept_bytes -= size_of(folder)
            remove_idle([folder] if kept_bytes < 0 else [])
