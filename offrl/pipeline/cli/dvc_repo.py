"""This folder's DVC repository, for the commands that ask it something."""

import contextlib
from collections.abc import Iterator
from typing import Any

from offrl.core.errors import UserError


@contextlib.contextmanager
def dvc_repo() -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(".") as repo:
            yield repo
    except DvcException as error:
        raise UserError(f"DVC cannot read this folder: {error}") from None
