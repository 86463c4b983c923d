"""The main table for a terminal, for Markdown and for LaTeX."""

import re

from tabulate import tabulate

from pipeline.reporting.notes import Note

Rows = list[dict[str, str]]

WORDS = ("Dataset", "Agent", "Verdict")  # the other columns hold numbers


def for_terminal(rows: Rows) -> str:
    hidden = {"D4RL score", "Best snapshot", "Bias", "True start value", "Extrapolation error"}
    if "FQE value" not in rows[0]:
        hidden.add("Action distance")
    return _table(
        [{k: text for k, text in row.items() if k not in hidden} for row in rows], "simple"
    )


def as_markdown(rows: Rows, headline: str, notes: list[Note]) -> str:
    table = _table([{key: _plain(text) for key, text in row.items()} for row in rows], "pipe")
    listed = "".join(f"- **{_plain(term)}:** {_plain(text)}\n" for term, text in notes)
    return f"{table}\n{headline}\n\n{listed}"


def as_latex(rows: Rows, headline: str, notes: list[Note]) -> str:
    """A bare tabular, whose cells tabulate escapes. The notes are comments, for its caption."""
    comments = [headline, *(f"{term}: {text}" for term, text in notes)]
    table = _table(rows, "latex_booktabs").replace("±", r"$\pm$")
    return "".join(f"% {' '.join(comment.split())}\n" for comment in comments) + table


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))


def _table(rows: Rows, style: str) -> str:
    align = ["left" if key in WORDS else "right" for key in rows[0]]
    return tabulate(rows, "keys", style, disable_numparse=True, colalign=align) + "\n"
