"""Completes each MLflow run from the files. It always runs, so it imports neither torch nor pandas
by itself, and sends only what is missing."""

import functools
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

# The page grows with the grid, so a copy in every run would grow with its square.
_RUNS_WITH_THE_PAGE = 50


def run(params: Params) -> None:
    current = list(_with_report(_records(params)))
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
    experiment = params.tracking.experiment
    for name in params.behaviors:
        trained, evaluated = layout.BEHAVIORS / name, layout.BEHAVIOR_EVALUATIONS / name
        yield _record(experiment, trained, evaluated)
    for dataset, agent in params.cells():
        for seed in params.seeds:
            cell = dataset, agent, seed
            record = _record(experiment, layout.run(*cell), layout.evaluation(*cell))
            yield _with_dataset(record, dataset, datasets[dataset])


def _with_dataset(record: Record, name: str, facts: dict[str, Any]) -> Record:
    source = {
        "name": name,
        "digest": facts["md5"],
        "source_type": "local",
        "source": json.dumps({"uri": layout.buffer(name).as_posix()}),
        "profile": json.dumps({"num_rows": facts["rows"], "episodes": facts["episodes"]}),
    }
    pairs = layout.REPORTS / "figures" / f"pairs-{facts['column']}.png"
    files = record.files | ({"report/pairs.png": pairs} if pairs.exists() else {})
    tags = record.tags | ({"env": facts["env"]} if facts["env"] else {})
    return record.model_copy(update={"dataset": source, "files": files, "tags": tags})


def _with_report(runs: Iterator[Record]) -> Iterator[Record]:
    page = {f"report/{name}": layout.REPORTS / name for name in ("index.html", "figure.png")}
    content = functools.cache(file_digest)
    for number, record in enumerate(runs):
        files = record.files | (page if number < _RUNS_WITH_THE_PAGE else {})
        report = digest([content(files[name]) for name in files if name.startswith("report/")])
        yield record.model_copy(update={"files": files, "report": report})


def _record(experiment: str, trained: Path, evaluated: Path) -> Record:
    training = results.read_facts(trained / results.RUN)
    evaluation = results.read_facts(evaluated / results.EVALUATION)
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
        evaluation=measured["fingerprint"],
        files={results.LOSSES: trained / results.LOSSES}
        | {name: evaluated / name for name in (results.CURVE, results.PAIRS)},
        snapshot=snapshots[max(snapshots)] if snapshots else None,
        experiment=experiment,
    )
