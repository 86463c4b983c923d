"""Completes each MLflow run from the files. It always runs, so it imports neither torch nor pandas
by itself, and sends only what is missing."""

import csv
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offrl.core.files import digest, file_digest
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.graph import Graph, Start
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.params import Params
from offrl.pipeline.jobs.cleaning import prune
from offrl.pipeline.jobs.folder import MANIFEST
from offrl.pipeline.tracking import records
from offrl.pipeline.tracking.delivery import deliver
from offrl.pipeline.tracking.records import Record
from offrl.pipeline.tracking.store import tracking_lock
from offrl.policies.snapshots import snapshots_in


def run(params: Params) -> None:
    current = list(_with_report(_records(params)))
    print((layout.REPORTS / "summary.txt").read_text(encoding="utf-8"))
    with tracking_lock():
        deliver(current, params.tracking.experiment)
    print(f"Report: {layout.REPORTS / 'index.html'}")
    prune(layout.jobs())


def _records(params: Params) -> Iterator[Record]:
    about = results.read_metadata(layout.REPORTS / "datasets.json")
    experiment = params.tracking.experiment
    picks, graph = json.loads((layout.REPORTS / results.SELECTION).read_bytes()), Graph(params)
    estimates = {name: _estimates(name) for name in params.datasets}
    for name in params.behaviors:
        record = _record(experiment, layout.BEHAVIORS / name, layout.BEHAVIOR_EVALUATIONS / name)
        yield _with_params(record, graph.start(name), replay=graph.replay(name))
    for run in params.runs():
        record = _with_params(_record(experiment, run.trained, run.evaluated), graph.start(run))
        record = _with_estimate(record, run, estimates[run.dataset], picks.get(run.dataset, {}))
        shown = {
            "verdict": about["verdicts"][run.dataset][run.agent][run.variant],
            "mlflow.runColor": about["colours"][run.agent],
        }
        record = record.model_copy(update={"report_tags": record.report_tags | shown})
        yield _with_dataset(record, run.dataset, about["datasets"][run.dataset])


def _with_params(record: Record, start: Start | None, replay: str | None = None) -> Record:
    """As tags, because the same weights under another name give the same run."""
    given = {"start_from": start and start.path.as_posix(), "replay": replay}
    return record.model_copy(update={"tags": record.tags | {k: v for k, v in given.items() if v}})


def _estimates(dataset: str) -> dict[str, dict[str, str]]:
    if not (path := layout.ESTIMATES / dataset / results.ESTIMATES).exists():
        return {}
    with path.open(newline="", encoding="utf-8") as file:
        return {row.pop("policy"): row for row in csv.DictReader(file)}


def _with_estimate(
    record: Record, run: Run, rows: dict[str, dict[str, str]], pick: dict[str, Any]
) -> Record:
    own, files = rows.get(run.name, {}), record.files
    if rows:
        own = own | {f"logged_{key}": rows["logged"][key] for key in ("value", "return")}
        files = files | {"report/estimates.csv": layout.ESTIMATES / run.dataset / results.ESTIMATES}
    known = {f"estimate.{key}": text for key, text in own.items() if text}
    words = [f"estimate.{key}" for key in ("verdict", "reason", "critic", "propensities")]
    tags = {key: known.pop(key) for key in words if key in known}
    tags["selected"] = json.dumps((pick.get("name") or "").partition("@")[0] == run.name)
    metrics = {key: float(text) for key, text in known.items()}
    return record.model_copy(
        update={"files": files, "report_tags": tags, "report_metrics": metrics}
    )


def _with_dataset(record: Record, name: str, summary: dict[str, Any]) -> Record:
    source = {
        "name": name,
        "digest": summary["md5"],
        "source_type": "local",
        "source": json.dumps({"uri": layout.buffer(name).as_posix()}),
        "schema": json.dumps({"mlflow_colspec": _columns(summary)}),
        "profile": json.dumps({"num_rows": summary["rows"], "episodes": summary["episodes"]}),
    }
    pairs = layout.REPORTS / "figures" / f"pairs-{summary['column']}.png"
    files = record.files | ({"report/pairs.png": pairs} if pairs.exists() else {})
    known = {"env": summary["env"], "dataset_source": summary["provenance"].get("source")}
    tags = record.tags | {name: text for name, text in known.items() if text}
    return record.model_copy(update={"dataset": source, "files": files, "tags": tags})


def _columns(summary: dict[str, Any]) -> list[dict[str, Any]]:
    def column(name: str, space: str) -> dict[str, Any]:
        vector = {"type": "array", "items": {"type": "float"}}
        return {"name": name, **({"type": "long"} if space.startswith("Discrete") else vector)}

    return [
        column("observation", summary["observation"]),
        column("action", summary["action"]),
        {"name": "reward", "type": "float"},
        column("next_observation", summary["observation"]),
        *({"name": name, "type": "boolean"} for name in ("terminated", "truncated")),
    ]


def _with_report(runs: Iterator[Record]) -> Iterator[Record]:
    """The page grows with the grid, so only the first run holds it."""
    names = ("index.html", "figure.png", results.SELECTION)
    page, content = {f"report/{n}": layout.REPORTS / n for n in names}, functools.cache(file_digest)
    for number, record in enumerate(runs):
        files = record.files | ({} if number else page)
        contents = [content(files[name]) for name in files if name.startswith("report/")]
        report = digest([contents, record.report_tags])
        yield record.model_copy(update={"files": files, "report": report})


def _record(experiment: str, trained: Path, evaluated: Path) -> Record:
    training = results.read_metadata(trained / results.RUN)
    evaluation = results.read_metadata(evaluated / results.EVALUATION)
    made, measured = (json.loads((path / MANIFEST).read_bytes()) for path in (trained, evaluated))
    info = records.run_info(trained, made["fingerprint"], training["settings"])
    diverged_at = results.diverged_at(training, evaluation)
    tags = {
        "mlflow.source.git.commit": made["commit"],
        "version": made["versions"],
        "device": training["device"],
        "precision_used": training["kernel"],
        "value_estimates": training["estimates"],
        "true_value_from": evaluation["true_value_from"],
        "diverged": diverged_at is not None,
        "diverged_at": diverged_at,
    }
    snapshots = snapshots_in(trained)
    return Record(
        key=info.key,
        job=info.job,
        name=info.name,
        params=info.params | records.flatten({"evaluate": evaluation["settings"]}),
        tags=info.tags | records.flatten({k: v for k, v in tags.items() if v is not None}),
        evaluation=digest([measured["fingerprint"], made["files"], measured["files"]]),
        files={results.LOSSES: trained / results.LOSSES}
        | {name: evaluated / name for name in (results.CURVE, results.PAIRS)},
        snapshot=snapshots[max(snapshots)] if snapshots else None,
        last_update=max(snapshots, default=0),
        experiment=experiment,
    )
