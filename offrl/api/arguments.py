"""Checks and conversions that several functions share."""

import os
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from offrl.core.errors import UserError, error_context
from offrl.core.files import local_path
from offrl.core.modules import import_named
from offrl.core.spaces import EnvSpec


def refusal(name: str, wanted: str, given: object) -> UserError:
    return UserError(f"{name}: should be {wanted}, not {type(given).__name__}")


def path_argument(name: str, given: object, wanted: str = "a path") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise refusal(name, wanted, given)
    with error_context(name):
        return local_path(given)


def env_argument(env: object, env_kwargs: dict[str, Any] | None) -> EnvSpec:
    if not isinstance(env, str):
        raise refusal("env", "a Gymnasium id such as 'Hopper-v5', or 'module:Id-v0'", env)
    if not isinstance(env_kwargs or {}, dict):
        raise refusal("env_kwargs", "a dict", env_kwargs)
    with error_context("env"):
        import_named(env)
    return EnvSpec(id=env, kwargs=env_kwargs or {})


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # or it leaves a thread behind


def progress_bar(title: str, total: int, unit: str, wanted: bool | None) -> Any:
    """By default only where someone is watching. It is plain text, which needs no widgets."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    hidden = not (is_watched if wanted is None else wanted)
    return _Bar(desc=title, total=total, unit=f" {unit}", disable=hidden, mininterval=0.25)
