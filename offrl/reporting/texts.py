"""The main tables for a terminal, for Markdown and for LaTeX."""

import re
import textwrap
from itertools import groupby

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
    """Tabulars that fit a page of one column. The notes are comments, for a caption."""
    tables = [_brief(t, "FQE TD error", *["Action distance"] * ("Return" in t[0])) for t in tables]
    notes = [headline(study), *(f"{term}: {text}" for term, text in table_notes(study, tables))]
    return "".join([*(f"% {' '.join(note.split())}\n" for note in notes), *map(_tabular, tables)])


def _tabular(table: Table) -> str:
    """Each dataset heads its rows, with the figures that they share."""
    shared = ("Behavior", "Logged")
    keys = [key for key in table[0] if key not in ("Dataset", *shared)]
    wrapping = r"p{0.15\linewidth}"
    kinds = "".join(wrapping if key in WORDS else "r" for key in keys)
    heads = (r"\shortstack[r]{" + key.replace(" ", r"\\") + "}" for key in keys)
    lines = [r"\toprule", " & ".join(heads) + r" \\"]
    for dataset, group in groupby(table, lambda row: row["Dataset"]):
        rows = list(group)
        about = [f"{key.lower()} {rows[0][key]}" for key in shared if rows[0].get(key)]
        title = _tex(dataset + f" ({', '.join(about)})" * bool(about))
        lines += [r"\midrule", rf"\multicolumn{{{len(keys)}}}{{l}}{{\emph{{{title}}}}} \\"]
        lines += [" & ".join(_tex(row[key]) for key in keys) + r" \\" for row in rows]
    start = rf"{{\footnotesize\setlength{{\tabcolsep}}{{3pt}}\begin{{tabular}}{{{kinds}}}"
    return "\n".join([start, *lines, r"\bottomrule", r"\end{tabular}}", ""])


def _tex(text: str) -> str:
    """For names, whose only special character is the underscore, and for our own numbers."""
    text = re.sub(r"(?:^|(?<= ))-(?=\d)", "$-$", text)
    return text.replace("_", r"\_\allowbreak{}").replace("±", r"$\pm$")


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
