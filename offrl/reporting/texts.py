"""The main tables for a terminal, for Markdown and for LaTeX."""

import re
import textwrap

from tabulate import tabulate

from offrl.reporting.decisions import CAVEAT, Decision
from offrl.reporting.notes import headline, table_notes
from offrl.reporting.numbers import Table
from offrl.reporting.study import Study
from offrl.reporting.tables import WORDS

# What neither a terminal nor a printed page has room for.
_DETAILS = {"Best snapshot", "Bias", "True start value", "Extrapolation error"}


def decision_for_terminal(decisions: dict[str, Decision], leads: dict[str, str]) -> str:
    """`leads` take the place of the decisions' own."""
    parts = []
    for name, decision in decisions.items():
        rows = decision.rows()
        doubts = [f"{r['Policy']}: {r['Reason']}" for r in rows if r["Verdict"] == "cannot tell"]
        brief = [{key: text for key, text in row.items() if key != "Reason"} for row in rows]
        parts += [_wrapped(f"{name}: {leads.get(name) or decision.lead()}"), _text(brief, "simple")]
        parts.append("".join(map(_wrapped, [*doubts, decision.note()])))
    return "\n".join([*parts, _wrapped(CAVEAT)]) if parts else ""


def sentences(texts: dict[str, str]) -> str:
    return "".join(_wrapped(f"{name}: {text}") for name, text in texts.items())


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100) + "\n"


def for_terminal(tables: list[Table]) -> str:
    return "\n".join(_text(_brief(table, "D4RL score"), "simple") for table in tables)


def as_markdown(study: Study, tables: list[Table]) -> str:
    escaped = [[{key: _plain(text) for key, text in row.items()} for row in t] for t in tables]
    notes = (f"- **{_plain(term)}:** {_plain(text)}\n" for term, text in table_notes(study, tables))
    return "\n".join([*(_text(t, "pipe") for t in escaped), headline(study), "", "".join(notes)])


def as_latex(study: Study, tables: list[Table]) -> str:
    """Bare tabulars, whose cells tabulate escapes. The notes are comments, for a caption."""
    tables = [_brief(table) for table in tables]
    notes = [headline(study), *(f"{term}: {text}" for term, text in table_notes(study, tables))]
    body = "\n".join(_text(table, "latex_booktabs") for table in tables)
    body = re.sub(r"(?<= )-(?=\d)", "$-$", body).replace("±", r"$\pm$")
    return "".join(f"% {' '.join(note.split())}\n" for note in notes) + body


def _brief(table: Table, *also_hidden: str) -> Table:
    hidden = {*_DETAILS, *also_hidden}
    if "Return" in table[0] and "FQE value" not in table[0]:
        hidden.add("Action distance")
    return [{key: text for key, text in row.items() if key not in hidden} for row in table]


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))


def _text(table: Table, style: str) -> str:
    align = ["left" if key in WORDS else "right" for key in table[0]]
    return tabulate(table, "keys", style, disable_numparse=True, colalign=align) + "\n"
