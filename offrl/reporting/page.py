"""All of a report's files, around one page that needs no other."""

import base64
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from offrl.core.files import json_bytes
from offrl.datasets.summary import describe_provenance
from offrl.reporting import decisions, figures, tables, texts
from offrl.reporting.aggregates import aggregates
from offrl.reporting.answers import answers
from offrl.reporting.curves import paper_figure
from offrl.reporting.drawing import Drawing, Rendered, render
from offrl.reporting.fine_tunes import fine_tune_figure
from offrl.reporting.notes import headline, table_notes
from offrl.reporting.numbers import Table, number
from offrl.reporting.picks import PICK_NOTE, describe_pick
from offrl.reporting.study import Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.sweeps import sweep_figure
from offrl.reporting.verdicts import MEANINGS

Mapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]


def report_files(study: Study, each: Mapper = map) -> dict[str, bytes]:
    """By their paths in the reports folder. `each` may draw the figures side by side."""
    makers = _figures(study)
    drawn = each(lambda make: (figure := make()) and render(figure), list(makers.values()))
    rendered: dict[str, Rendered] = {n: r for n, r in zip(makers, drawn, strict=True) if r}
    main, leads = tables.main_tables(study), answers(study)
    picks = {name: describe_pick(pick) for name, pick in study.picks.items()}
    summary = (
        texts.decision_for_terminal(study.decisions, picks),
        texts.for_terminal(main),
        texts.sentences({column: leads[column] for column in study.columns if study.env(column)}),
        texts.sentences(
            {name: text for name, text in picks.items() if name not in study.decisions}
        ),
    )
    results = study.results if study.all_results is None else study.all_results
    written = {
        "index.html": _page(study, main, leads, rendered),
        "results.csv": results.to_csv(index=False, lineterminator="\n"),
        "table.md": texts.as_markdown(study, main),
        "table.tex": texts.as_latex(study, main),
        "summary.txt": "\n".join(filter(None, summary)),
        "estimates.csv": _all_estimates(study),
    }
    return {
        **{
            f"{name}.{kind}": getattr(r, kind)
            for name, r in rendered.items()
            for kind in ("png", "pdf")
        },
        **{name: text.encode() for name, text in written.items()},
        "metrics.json": json_bytes(tables.metrics(study)),
        "selection.json": json_bytes(study.picks),
    }


def _figures(study: Study) -> dict[str, Callable[[], Drawing | None]]:
    makers: dict[str, Callable[[], Drawing | None]] = {"figure": partial(paper_figure, study)}
    for column in study.columns:
        makers[f"figures/pairs-{column}"] = partial(figures.pairs_figure, study, column)
    for name, profile in study.datasets.items():
        makers[f"figures/dataset-{name}"] = partial(figures.dataset_figure, profile)
    for sweep in study.sweeps:
        name = f"figures/sweep-{sweep.dataset}-{sweep.agent}"
        makers[name] = partial(sweep_figure, sweep.runs, sweep.settings, sweep.units)
    for name, fine_tune in study.fine_tunes.items():
        makers[f"figures/fine-tune-{name}"] = partial(fine_tune_figure, fine_tune)
    return makers


def _all_estimates(study: Study) -> str:
    estimates = {name: decision.estimates for name, decision in study.decisions.items()}
    if not estimates:
        return "dataset,policy\n"
    return pd.concat(estimates, names=["dataset"]).to_csv(lineterminator="\n")


def _page(
    study: Study, main: list[Table], leads: dict[str, str], rendered: dict[str, Rendered]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
    )
    environment.filters["number"] = number
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("page.html").render(
        study=study,
        answers=leads,
        environments=list(dict.fromkeys(filter(None, map(study.env, study.columns)))),
        tables=main,
        cells={(row["Dataset"], row["Agent"]): row for table in main for row in table},
        words=tables.WORDS,
        agent_styles=agent_styles(study.agents),
        headline=headline(study),
        notes=table_notes(study, main),
        verdicts=MEANINGS,
        caveats=[decisions.CRITIC, decisions.CAVEAT],
        describe_pick=describe_pick,
        pick_note=PICK_NOTE,
        describe_provenance=describe_provenance,
        aggregates=aggregates(study),
        figures=rendered,
    )
