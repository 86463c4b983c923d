"""MLflow as a mirror of the result files. Any call can be repeated without adding anything."""

import functools
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import (
    Dataset,
    DatasetInput,
    InputTag,
    LoggedModelOutput,
    Metric,
    Param,
    Run,
    RunTag,
)
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import get_local_path_or_none

from offrl.core.files import digest
from offrl.pipeline.config import layout, results
from offrl.pipeline.tracking.model import model_folder
from offrl.pipeline.tracking.records import Record, RunInfo
from offrl.pipeline.tracking.store import ensure_local_store, tracking_uri

for _name in ("mlflow", "alembic"):
    logging.getLogger(_name).setLevel(logging.ERROR)

# MLflow's pages leave out the tags that start with its own name.
TRAINING, EVALUATION, PUBLISHED, CHECKOUT, JOB, MODEL, CURRENT_IN = (
    f"mlflow.offrl.{name}"
    for name in ("training", "evaluation", "published", "checkout", "job", "model", "current_in")
)
_NOTE = "mlflow.note.content"
_DESCRIPTION = """Offline reinforcement learning, from offrl. **[Open the runs]({runs})**, or \
[the report]({report}).

Filter by `tags.current = "true"`. In the chart view, draw `value_estimate` and `true_value` in \
one line chart: a critic can be believed where they meet. `return` is what the policy gets."""


class Tracker:
    """Callers hold the tracking lock, so that two experiments do not both create one run."""

    def __init__(self, experiment: str) -> None:
        artifacts = ensure_local_store()
        self.client = MlflowClient(tracking_uri())
        found = self.client.get_experiment_by_name(experiment)
        self.description = found.tags.get(_NOTE, "") if found else ""
        self._steps = functools.cache(self._find_steps)
        self.local_files: list[str] = []  # those of the published runs, if they are on this disk
        if found and found.lifecycle_stage == "deleted":
            # A deleted experiment keeps its name, and only a live one can be renamed.
            self.client.restore_experiment(found.experiment_id)
            name = f"{experiment} (deleted, {found.experiment_id})"
            self.client.rename_experiment(found.experiment_id, name)
            self.client.delete_experiment(found.experiment_id)
            found, self.description = None, ""
        self.experiment: str = (
            found.experiment_id
            if found
            else self.client.create_experiment(
                experiment,
                artifacts and f"{artifacts}/{digest(experiment)[:8]}",
            )
        )

    def search(self, condition: str = "") -> list[Run]:
        runs: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs([self.experiment], condition, page_token=token)
            runs += page
            if not (token := page.token):
                return [run for run in map(self._upgraded, runs) if TRAINING in run.data.tags]

    def _upgraded(self, run: Run) -> Run:
        """offrl 0.1's tags lack the prefix."""
        for key in [key for key in run.data.tags if key.startswith("offrl.")]:
            run.data.tags[f"mlflow.{key}"] = run.data.tags.pop(key)
            self.client.set_tag(run.info.run_id, f"mlflow.{key}", run.data.tags[f"mlflow.{key}"])
            self.client.delete_tag(run.info.run_id, key)
        return run

    def describe(self, with_report: str) -> None:
        """The experiment opens on MLflow's page for traces, which shows only this. A description
        that the user has written stays."""
        base = f"#/experiments/{self.experiment}/runs"
        page = f"{base}/{with_report}/artifacts/report/index.html"
        text = _DESCRIPTION.format(runs=f"{base}?workflowType=machine_learning", report=page)
        if text != self.description and text.startswith(self.description[:40]):
            self.client.set_experiment_tag(self.experiment, _NOTE, text)

    @functools.cached_property
    def runs(self) -> list[Run]:
        return self.search()

    def open_run(self, info: RunInfo) -> Run:
        """The run for a training's live curves: an unevaluated one, if there is one already."""
        runs = self.search(f"tags.`{TRAINING}` = '{info.key}'")
        run = _evaluated_by(runs, None) or self._create(info)
        self._send(run, info)
        self.client.update_run(run.info.run_id, "RUNNING")
        return run

    def log_points(self, run: Run, points: Iterable[Mapping[str, float]]) -> None:
        self.client.log_batch(run.info.run_id, metrics=self._new_metrics(run, points))

    def _new_metrics(self, run: Run, points: Iterable[Mapping[str, float]]) -> list[Metric]:
        """Those that it lacked when it was fetched. MLflow would keep a repeated point twice."""
        known = {name: self._steps(run.info.run_id, name) for name in run.data.metrics}
        return [
            Metric(name, value, _milliseconds(point.get("time")) or run.info.start_time, step)
            for point in points
            for name, value in point.items()
            if name not in ("update", "time")
            and (step := int(point["update"])) not in known.get(name, ())
        ]

    def _find_steps(self, run_id: str, metric: str) -> set[int]:
        return {point.step for point in self.client.get_metric_history(run_id, metric)}

    def publish(self, record: Record) -> tuple[str, bool]:
        """Completes the record's run. Returns its id, and whether anything had to be sent."""
        same = [run for run in self.runs if run.data.tags[TRAINING] == record.key]
        live = [run for run in same if EVALUATION not in run.data.tags]
        run = _evaluated_by(same, record.evaluation)
        run = run or next((run for run in live if self._has_curves_of(run, record)), None)
        for spare in live:  # of a recomputation, or of an attempt whose results were dropped
            if spare is not run and spare.data.tags.get(CHECKOUT) == _checkout_id():
                self.client.delete_run(spare.info.run_id)
                self.runs[:] = [known for known in self.runs if known is not spare]
        if run and run.data.tags.get(PUBLISHED) == record.report and self._has_files(run, record):
            return run.info.run_id, False
        # The evaluation's tag comes first of all, so that no other can take over a half-filled run.
        if run is None:
            self.runs.append(run := self._create(record, {EVALUATION: record.evaluation}))
        elif EVALUATION not in run.data.tags:
            self._tag(run, {EVALUATION: record.evaluation})
        run_id, is_new = run.info.run_id, PUBLISHED not in run.data.tags
        if is_new or not self._has_files(run, record):
            self._log_model(run, record)
        with tempfile.TemporaryDirectory() as folder:
            for name, path in record.files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, Path(folder, name))
            self.client.log_artifacts(run_id, folder)
        if is_new:
            self._log_results(run, record)
        # MLflow shows the latest point of a metric, so one that has changed gets a newer one.
        changed = {k: x for k, x in record.report_metrics.items() if run.data.metrics.get(k) != x}
        metrics = [Metric(name, x, _milliseconds(time.time()), 0) for name, x in changed.items()]
        self._tag(run, record.report_tags | {PUBLISHED: record.report}, metrics)
        self._has_files(run, record)
        return run_id, True

    def _log_results(self, run: Run, record: Record) -> None:
        run_id, times = run.info.run_id, record.times()
        reached = sorted({u: moment for u, moment in times if u is not None}.items())
        points = [
            p for n in (results.LOSSES, results.CURVE) for p in results.read_table(record.files[n])
        ]
        if reached:  # a snapshot's evaluation is shown at the time of the snapshot
            moments = np.interp([point["update"] for point in points], *np.transpose(reached))
            points = [point | {"time": x} for point, x in zip(points, moments, strict=True)]
        self._send(run, record, self._new_metrics(run, points))
        if record.dataset:
            used_for = [InputTag("mlflow.data.context", "training")]
            self.client.log_inputs(run_id, [DatasetInput(Dataset(**record.dataset), used_for)])
        end = _milliseconds(times[-1][1]) if times else run.info.end_time
        self.client.set_terminated(run_id, end_time=end)

    def _log_model(self, run: Run, record: Record) -> None:
        """`runs:/RUN/policy` finds a logged model of that name."""
        if not record.snapshot:
            return
        run_id, client = run.info.run_id, self.client
        if MODEL in run.data.tags:
            model = client.get_logged_model(run.data.tags[MODEL])
        else:
            tags = {"run": record.name}
            model = client.create_logged_model(self.experiment, "policy", run_id, tags)
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, record.last_update)])
            self._tag(run, {MODEL: model.model_id})
        identity = {"model_id": model.model_id, "model_uuid": model.model_id, "run_id": run_id}
        folder = model_folder(record.snapshot, artifact_path=model.artifact_location, **identity)
        get_artifact_repository(model.artifact_location, tracking_uri()).log_artifacts(str(folder))
        client.finalize_logged_model(model.model_id, "READY")

    def _has_files(self, run: Run, record: Record) -> bool:
        """Artifacts in a local folder can be deleted behind MLflow's back."""
        if (folder := get_local_path_or_none(run.info.artifact_uri)) is None:
            return True
        paths = [Path(folder, name) for name in record.files]
        if record.snapshot:
            paths.append(
                Path(folder).parents[1] / f"models/{run.data.tags.get(MODEL)}/artifacts/MLmodel"
            )
        self.local_files += map(str, paths)
        return all(path.exists() for path in paths)

    def _tag(self, run: Run, tags: dict[str, str], metrics: Sequence[Metric] = ()) -> None:
        self.client.log_batch(run.info.run_id, metrics, tags=[RunTag(*tag) for tag in tags.items()])
        run.data.tags.update(tags)

    def _has_curves_of(self, run: Run, record: Record) -> bool:
        """Whether its live points are this result's. A job may end otherwise when rerun."""
        losses = {row["update"]: row for row in results.read_table(record.files[results.LOSSES])}
        return all(
            math.isclose(point.value, losses.get(point.step, {}).get(name, math.nan))
            for name in list(run.data.metrics)[:1]
            for point in self.client.get_metric_history(run.info.run_id, name)
        )

    def is_reachable(self) -> bool:
        try:
            return bool(self.client.get_experiment(self.experiment))
        except Exception:  # MLflow passes on its transports' and databases' own errors
            return False

    def mark_current(self, run_ids: set[str]) -> None:
        """On a shared server, a run stays current for as long as any checkout has it so."""
        for run in self.runs:
            tags = run.data.tags
            maker = tags.get(CHECKOUT, "") if tags.get("current") == "true" else ""
            before = set(tags.get(CURRENT_IN, maker).split())
            now = before - {_checkout_id()} | (
                {_checkout_id()} if run.info.run_id in run_ids else set()
            )
            if now != before:
                marks = {CURRENT_IN: " ".join(sorted(now)), "current": str(bool(now)).lower()}
                self._tag(run, marks)

    def unfinished_here(self) -> dict[str, str]:
        """The job of each run that this checkout left as running, by run id."""
        return {
            run.info.run_id: run.data.tags[JOB]
            for run in self.runs
            if run.info.status == "RUNNING"
            and PUBLISHED not in run.data.tags
            and run.data.tags.get(CHECKOUT) == _checkout_id()
        }

    def _create(self, info: RunInfo, more: dict[str, str] | None = None) -> Run:
        tags = {TRAINING: info.key, JOB: info.job, CHECKOUT: _checkout_id(), "current": "false"}
        began = _milliseconds(times[0][1]) if (times := info.times()) else None
        return self.client.create_run(
            self.experiment, began, tags | info.tags | (more or {}), info.name
        )

    def _send(self, run: Run, info: RunInfo, metrics: Sequence[Metric] = ()) -> None:
        params = [Param(key, value) for key, value in info.params.items()]
        tags = [RunTag(*tag) for tag in info.tags.items() - run.data.tags.items()]
        self.client.log_batch(run.info.run_id, metrics, params, tags)


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(1000 * seconds)


def _evaluated_by(runs: list[Run], evaluation: str | None) -> Run | None:
    return next((run for run in runs if run.data.tags.get(EVALUATION) == evaluation), None)


@functools.cache
def _checkout_id() -> str:
    """Tells this checkout's runs from a colleague's on the same server, and survives a move."""
    path = layout.work() / "id"
    if not (path.exists() and path.read_text()):
        path.write_text(os.urandom(8).hex())
    return path.read_text()
