"""All of a report's files, around one page that needs no other."""

import base64
from pathlib import Path

import jinja2
import pandas as pd

from offrl.core.files import json_bytes
from offrl.datasets.summary import describe_provenance
from offrl.reporting import decisions, figures, tables, texts
from offrl.reporting.aggregates import aggregates
from offrl.reporting.curves import paper_figure
from offrl.reporting.drawing import render
from offrl.reporting.fine_tunes import fine_tune_figure
from offrl.reporting.notes import headline, table_notes
from offrl.reporting.numbers import Table, number
from offrl.reporting.picks import PICK_NOTE, describe_pick
from offrl.reporting.study import Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.sweeps import sweep_figure
from offrl.reporting.verdicts import MEANINGS


def report_files(study: Study) -> dict[str, bytes]:
    """By their paths in the reports folder."""
    drawn = {
        "figure": paper_figure(study),
        **{f"figures/pairs-{c}": figures.pairs_figure(study, c) for c in study.columns},
        **{f"figures/dataset-{n}": figures.dataset_figure(f) for n, f in study.datasets.items()},
        **{
            f"figures/sweep-{s.dataset}-{s.agent}": sweep_figure(s.runs, s.settings, s.units)
            for s in study.sweeps
        },
        **{f"figures/fine-tune-{n}": fine_tune_figure(f) for n, f in study.fine_tunes.items()},
    }
    files = {}
    for name, figure in drawn.items():
        if figure:
            files[f"{name}.png"] = render(figure, "png")
            figure.set_layout_engine("none")  # it is laid out now, and that is most of the cost
            files[f"{name}.pdf"] = render(figure, "pdf")
    main = tables.main_tables(study)
    picks = {name: describe_pick(pick) for name, pick in study.picks.items()}
    undecided = {name: text for name, text in picks.items() if name not in study.decisions}
    summary = (
        texts.decision_for_terminal(study.decisions, picks),
        texts.for_terminal(main),
        texts.sentences(undecided),
    )
    results = study.results if study.all_results is None else study.all_results
    written = {
        "index.html": _page(study, main, files),
        "results.csv": results.to_csv(index=False, lineterminator="\n"),
        "table.md": texts.as_markdown(study, main),
        "table.tex": texts.as_latex(study, main),
        "summary.txt": "\n".join(filter(None, summary)),
        "estimates.csv": _all_estimates(study),
    }
    files["metrics.json"] = json_bytes(tables.metrics(study))
    files["selection.json"] = json_bytes(study.picks)
    return files | {name: text.encode() for name, text in written.items()}


def _all_estimates(study: Study) -> str:
    estimates = {name: decision.estimates for name, decision in study.decisions.items()}
    if not estimates:
        return "dataset,policy\n"
    return pd.concat(estimates, names=["dataset"]).to_csv(lineterminator="\n")


def _page(study: Study, main: list[Table], files: dict[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = number
    return environment.get_template("page.html").render(
        study=study,
        describe_provenance=describe_provenance,
        tables=main,
        describe_pick=describe_pick,
        pick_note=PICK_NOTE,
        cells={(row["Dataset"], row["Agent"]): row for table in main for row in table},
        words=tables.WORDS,
        agent_styles=agent_styles(study.agents),
        headline=headline(study),
        notes=table_notes(study, main),
        verdicts=MEANINGS,
        caveats=[decisions.CRITIC, decisions.CAVEAT],
        aggregates=aggregates(study),
        images={
            name.removesuffix(".png"): base64.b64encode(data).decode()
            for name, data in files.items()
            if name.endswith(".png")
        },
    )
