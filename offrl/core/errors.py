import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A fault that the user can mend. The command line prints it with no traceback."""


class DivergedError(UserError):
    """A network's output is no longer finite."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a word that is not among the choices."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean '{close[0]}'?"
    return f"use one of: {', '.join(known)}" if known else "there is none to choose from"


@contextlib.contextmanager
def error_context(where: str) -> Iterator[None]:
    """Says where an error inside the block comes from."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from error


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"{error.name or extra} is not installed; install offrl with its `{extra}` extra"
        ) from error


def refuse_all(faults: Iterable[str]) -> None:
    """Names every fault at once, so that nobody has to mend them one run at a time."""
    if found := list(faults):
        more = [f"and {len(found) - 20} more"] * (len(found) > 20)
        raise UserError(
            found[0]
            if len(found) == 1
            else "\n  ".join([f"{len(found)} faults:", *found[:20], *more])
        )
