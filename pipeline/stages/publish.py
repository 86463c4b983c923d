"""Completes each MLflow run from the files. It always runs, so it imports neither torch nor pandas
by itself, and sends only what is missing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.core.files import digest, file_digest
from pipeline.jobs.cleaning import prune
from pipeline.jobs.folder import MANIFEST, JobFolder
from pipeline.stages.model import save_model
from pipeline.storage import layout, records, results
from pipeline.storage.mlflow_store import server, tracking_lock
from pipeline.storage.params import Params
from pipeline.storage.records import Record
from pipeline.storage.snapshots import snapshots_in


def run(params: Params) -> None:
    current = list(_records(params))
    print((layout.REPORTS / "summary.txt").read_text(encoding="utf-8"))
    with tracking_lock():
        try:
            sent = _send(current, params.tracking.experiment)
        except Exception as error:  # failing here would make DVC discard a whole experiment
            for record in current:
                records.keep(record)
            reason = " ".join(str(error).split())[:200]
            print(f"warning: MLflow did not take the runs ({reason}).")
            print(f"They are kept in {records.outbox()}, and the next `dvc repro` sends them.")
        else:
            where = "on your tracking server" if server() else "open them with `offrl ui`"
            print(f"MLflow: {len(current)} runs, {sent} updated now; {where}")
    print(f"Report: {layout.REPORTS / 'index.html'}")
    prune(layout.jobs())


def _send(current: list[Record], experiment: str) -> int:
    from pipeline.storage.tracking import Tracker

    trackers = {experiment: (tracker := Tracker(experiment))}
    outcomes = dict(tracker.publish(record, save_model) for record in current)
    if Path.cwd() == layout.checkout():  # a queued experiment's params are not the workspace's
        tracker.mark_current(set(outcomes))
    for record in records.undelivered():
        if record.experiment not in trackers:
            trackers[record.experiment] = Tracker(record.experiment)
        trackers[record.experiment].publish(record, save_model)
    for run_id, job in tracker.unfinished_here().items():
        folder = JobFolder(layout.jobs(), job)
        if folder.try_lock():
            folder.unlock()
            tracker.client.set_terminated(run_id, "FINISHED" if folder.is_finished() else "KILLED")
    return sum(outcomes.values())


def _records(params: Params) -> Iterator[Record]:
    datasets = results.read_facts(layout.REPORTS / "datasets.json")["datasets"]
    report = {f"report/{name}": layout.REPORTS / name for name in ("index.html", "figure.png")}
    shared = {
        "experiment": params.tracking.experiment,
        "report": digest([file_digest(path) for path in report.values()]),
    }
    for name in params.behaviors:
        trained, evaluated = layout.BEHAVIORS / name, layout.BEHAVIOR_EVALUATIONS / name
        yield _record(trained, evaluated, report, None, shared)
    for dataset, agent in params.cells():
        facts = datasets[dataset]
        figure = {"report/pairs.png": layout.REPORTS / "figures" / f"pairs-{facts['column']}.png"}
        source = {
            "name": dataset,
            "digest": facts["md5"],
            "source_type": "local",
            "source": json.dumps({"uri": layout.buffer(dataset).as_posix()}),
            "profile": json.dumps({"num_rows": facts["rows"], "episodes": facts["episodes"]}),
        }
        for seed in params.seeds:
            cell = dataset, agent, seed
            files = report | {name: path for name, path in figure.items() if path.exists()}
            yield _record(layout.run(*cell), layout.evaluation(*cell), files, source, shared, facts)


def _record(
    trained: Path,
    evaluated: Path,
    files: dict[str, Path],
    dataset: dict[str, str] | None,
    shared: dict[str, str],
    dataset_facts: dict[str, Any] | None = None,
) -> Record:
    training = results.read_facts(trained / results.RUN)
    evaluation = results.read_facts(evaluated / results.EVALUATION)
    made, measured = (json.loads((path / MANIFEST).read_bytes()) for path in (trained, evaluated))
    info = records.run_info(trained, made["fingerprint"], training["settings"])
    diverged_at = results.diverged_at(training, evaluation)
    tags = {
        "mlflow.source.git.commit": made["commit"],
        "version": made["versions"],
        "env": dataset_facts and dataset_facts["env"],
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
        evaluation=measured["fingerprint"],
        dataset=dataset,
        files=files
        | {results.LOSSES: trained / results.LOSSES}
        | {name: evaluated / name for name in (results.CURVE, results.PAIRS)},
        snapshot=snapshots[max(snapshots)] if snapshots else None,
        **shared,
    )
