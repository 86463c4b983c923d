"""MLflow as a mirror of the result files. Any call can be repeated without adding anything."""

import functools
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from offrl.core.files import digest
from offrl.pipeline.config import layout, results
from offrl.pipeline.tracking.records import Record, RunInfo
from offrl.pipeline.tracking.store import ensure_local_store, tracking_uri

# By default one call to a server that is down is retried for four minutes. This makes it two
# seconds, which still rides out a passing 429 or 503.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
os.environ.setdefault("MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER", "false")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.utils.file_utils import get_local_path_or_none

for _name in ("mlflow", "alembic"):
    logging.getLogger(_name).setLevel(logging.ERROR)

TRAINING, EVALUATION = "offrl.training", "offrl.evaluation"
PUBLISHED, CHECKOUT, JOB = "offrl.published", "offrl.checkout", "offrl.job"
CURRENT_IN = "offrl.current_in"  # the checkouts whose params it belongs to


class Tracker:
    """Callers hold the tracking lock, so that two experiments do not both create one run."""

    def __init__(self, experiment: str) -> None:
        artifacts = ensure_local_store()
        self.client = MlflowClient(tracking_uri())
        found = self.client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage == "deleted":
            # A deleted experiment keeps its name, and only a live one can be renamed.
            self.client.restore_experiment(found.experiment_id)
            name = f"{experiment} (deleted, {found.experiment_id})"
            self.client.rename_experiment(found.experiment_id, name)
            self.client.delete_experiment(found.experiment_id)
            found = None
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
                return [run for run in runs if TRAINING in run.data.tags]

    @functools.cached_property
    def runs(self) -> list[Run]:
        return self.search()

    def open_run(self, info: RunInfo) -> Run:
        """The run for a training's live curves: an unevaluated one, if there is one already."""
        runs = self.search(f"tags.`{TRAINING}` = '{info.key}'")
        run = _evaluated_by(runs, None) or self._create(info)
        self.client.update_run(run.info.run_id, "RUNNING")
        return run

    def log_points(self, run: Run, points: Iterable[Mapping[str, float]]) -> None:
        # MLflow drops a repeated point only if its time is equal too, so all get the run's start.
        metrics = [
            Metric(name, value, run.info.start_time, int(point["update"]))
            for point in points
            for name, value in point.items()
            if name != "update"
        ]
        self.client.log_batch(run.info.run_id, metrics=metrics)

    def publish(self, record: Record, save_model: Any) -> tuple[str, bool]:
        """Completes the record's run. Returns its id, and whether anything had to be sent."""
        same = [run for run in self.runs if run.data.tags[TRAINING] == record.key]
        live = [run for run in same if EVALUATION not in run.data.tags]
        run = _evaluated_by(same, record.evaluation)
        run = run or next((run for run in live if self._has_curves_of(run, record)), None)
        for spare in live:  # of a recomputation, or of an attempt whose results were dropped
            if spare is not run and spare.data.tags.get(CHECKOUT) == _checkout_id():
                self.client.delete_run(spare.info.run_id)
                self.runs[:] = [known for known in self.runs if known is not spare]
        lacks_files = run is not None and _lacks_files(run, record)
        if run and run.data.tags.get(PUBLISHED) == record.report and not lacks_files:
            return run.info.run_id, False
        if run is None:
            self.runs.append(run := self._create(record))
        run_id, is_new = run.info.run_id, PUBLISHED not in run.data.tags
        # First of all, so that no other evaluation can take over a half-filled run.
        self.client.set_tag(run_id, EVALUATION, record.evaluation)
        run.data.tags[EVALUATION] = record.evaluation
        with tempfile.TemporaryDirectory() as folder:
            for name, path in record.files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, Path(folder, name))
            if (is_new or lacks_files) and record.snapshot:
                save_model(record.snapshot, Path(folder, "policy"))
            self.client.log_artifacts(run_id, folder)
        if is_new:
            self._describe(run_id, record)
            for name in (results.LOSSES, results.CURVE):
                self.log_points(run, results.read_table(record.files[name]))
            if record.dataset:
                source = Dataset(**record.dataset)
                used_for = [InputTag("mlflow.data.context", "training")]
                self.client.log_inputs(run_id, [DatasetInput(source, used_for)])
            self.client.set_terminated(run_id, end_time=run.info.end_time)
        self._log_estimate(run, record)
        self.client.set_tag(run_id, PUBLISHED, record.report)
        run.data.tags[PUBLISHED] = record.report
        return run_id, True

    def _log_estimate(self, run: Run, record: Record) -> None:
        """MLflow shows the latest point of a metric, so one that has changed gets a newer one."""
        now, known = int(time.time() * 1000), run.data.metrics
        changed = {k: x for k, x in record.estimate_metrics.items() if known.get(k) != x}
        if changed or record.estimate_tags:
            self.client.log_batch(
                run.info.run_id,
                metrics=[Metric(name, value, now, 0) for name, value in changed.items()],
                tags=[RunTag(*tag) for tag in record.estimate_tags.items()],
            )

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
                self.client.log_batch(
                    run.info.run_id, tags=[RunTag(*mark) for mark in marks.items()]
                )

    def unfinished_here(self) -> dict[str, str]:
        """The job of each run that this checkout left as running, by run id."""
        return {
            run.info.run_id: run.data.tags[JOB]
            for run in self.runs
            if run.info.status == "RUNNING"
            and PUBLISHED not in run.data.tags
            and run.data.tags.get(CHECKOUT) == _checkout_id()
        }

    def _create(self, info: RunInfo) -> Run:
        tags = {TRAINING: info.key, JOB: info.job, CHECKOUT: _checkout_id(), "current": "false"}
        run = self.client.create_run(self.experiment, run_name=info.name, tags=tags | info.tags)
        self._describe(run.info.run_id, info)
        return run

    def _describe(self, run_id: str, info: RunInfo) -> None:
        self.client.log_batch(
            run_id,
            params=[Param(key, value) for key, value in info.params.items()],
            tags=[RunTag(key, value) for key, value in info.tags.items()],
        )


def _lacks_files(run: Run, record: Record) -> bool:
    """Artifacts in a local folder can be deleted behind MLflow's back."""
    folder = get_local_path_or_none(run.info.artifact_uri)
    names = [*record.files, *["policy/MLmodel"] * bool(record.snapshot)]
    return folder is not None and not all(Path(folder, name).exists() for name in names)


def _evaluated_by(runs: list[Run], evaluation: str | None) -> Run | None:
    return next((run for run in runs if run.data.tags.get(EVALUATION) == evaluation), None)


@functools.cache
def _checkout_id() -> str:
    """Tells this checkout's runs from a colleague's on the same server, and survives a move."""
    path = layout.work() / "id"
    if not (path.exists() and path.read_text()):
        path.write_text(os.urandom(8).hex())
    return path.read_text()
