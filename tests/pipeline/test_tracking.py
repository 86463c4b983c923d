"""MLflow mirrors the files, whatever happens to the server or to the results."""

import http.server
import queue
import threading

import pytest
from mlflow.exceptions import MlflowException

from offrl.pipeline.config import results
from offrl.pipeline.tracking import live, records, tracker
from offrl.pipeline.tracking.delivery import deliver
from offrl.pipeline.tracking.records import Record
from offrl.pipeline.tracking.tracker import Tracker

pytestmark = pytest.mark.xdist_group("tracking")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (path := tmp_path_factory.mktemp("tracking") / ".offrl").mkdir()
    return path.parent


@pytest.fixture
def experiment(folder, monkeypatch, request):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tracker, "_checkout_id", lambda: "mine")
    return request.node.name


@pytest.fixture
def record(experiment, tmp_path):
    def record(name, loss=1.0, page="page"):
        curve = results.table_bytes([{"update": 100, "loss": loss}])
        contents = {
            results.LOSSES: curve,
            results.CURVE: b"update\n",
            "report/index.html": page.encode(),
        }
        files = {key: tmp_path / f"{name}-{loss}-{page}-{i}" for i, key in enumerate(contents)}
        for key, path in files.items():
            path.write_bytes(contents[key])
        same = {"params": {}, "tags": {}, "snapshot": None, "experiment": experiment}
        return Record(
            key=name, job=name, name=name, evaluation=str(loss), report=page, files=files, **same
        )

    return record


def runs_in(experiment):
    """Each run's name, whether it is current, and its whole curve."""
    found = Tracker(experiment)
    return sorted(
        (
            run.info.run_name,
            run.data.tags["current"] == "true",
            [point.value for point in found.client.get_metric_history(run.info.run_id, "loss")],
        )
        for run in found.runs
    )


def stream(experiment, *items):
    news = queue.Queue()
    for item in (*items, None):
        news.put(item)
    live._send(experiment, news)


@pytest.mark.parametrize(
    ("again", "expected"),
    [(1.0, [("a", True, [1.0])]), (2.0, [("a", False, [1.0]), ("a", True, [2.0])])],
)
def test_a_recomputed_result_never_shares_a_run_with_another(experiment, record, again, expected):
    for loss in (1.0, again):
        stream(experiment, (record("a"), [{"update": 100, "loss": loss}], "FINISHED"))
        deliver([record("a", loss)], experiment)
    assert runs_in(experiment) == expected


def test_live_points_of_a_dropped_attempt_do_not_stay(experiment, record):
    stream(experiment, (record("a"), [{"update": 100, "loss": 7.0}], None))
    deliver([record("a")], experiment)
    assert runs_in(experiment) == [("a", True, [1.0])]


def test_the_outbox_never_brings_back_an_old_page(experiment, record, folder):
    records.keep(record("a", page="old"))
    deliver([record("a", page="new")], experiment)
    (run,) = Tracker(experiment).runs
    (page,) = folder.glob(f"mlruns/*/{run.info.run_id}/artifacts/report/index.html")
    assert page.read_text() == "new" and not list(records.undelivered())


def test_a_record_that_is_always_refused_holds_up_no_other(experiment, record, capsys):
    refused = [record(name).model_copy(update={"params": {"not valid!": ""}}) for name in "ab"]
    for waiting in (refused[0], record("c"), record("d")):
        records.keep(waiting)
    deliver([refused[1], record("e")], experiment)
    assert [name for name, _, curve in runs_in(experiment) if curve] == ["c", "d", "e"]
    assert sorted(waiting.name for waiting in records.undelivered()) == ["a", "b"]
    assert "did not take some runs (b: " in capsys.readouterr().out
    for waiting in refused:
        records.discard(waiting)


def test_a_colleagues_runs_stay_current(experiment, record, monkeypatch):
    for checkout, names in (("theirs", "ab"), ("mine", "bcd"), ("mine", "c")):
        monkeypatch.setattr(tracker, "_checkout_id", lambda checkout=checkout: checkout)
        deliver(list(map(record, names)), experiment)
    assert [name for name, current, _ in runs_in(experiment) if current] == ["a", "b", "c"]


def test_live_logging_goes_on_after_a_fault(experiment, record, monkeypatch):
    log_points, news = Tracker.log_points, queue.Queue()

    def fail_once(*arguments):
        monkeypatch.setattr(Tracker, "log_points", log_points)
        news.put((record("a"), [{"update": 200, "loss": 2.0}], "FINISHED")), news.put(None)
        raise MlflowException("503")

    monkeypatch.setattr(Tracker, "log_points", fail_once)
    monkeypatch.setattr(live, "_SEND_EVERY_SECONDS", 0.01)
    news.put((record("a"), [{"update": 100, "loss": 1.0}], None))
    live._send(experiment, news)
    assert runs_in(experiment) == [("a", False, [1.0, 2.0])]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again(status, monkeypatch):
    statuses = [status, 200]

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.end_headers()
            self.wfile.write(b'{"experiment": {"experiment_id": "7"}}')

    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        assert Tracker("any").experiment == "7"
        server.shutdown()


def test_a_run_from_0_1_is_still_known_and_a_users_description_stays(experiment, record):
    client, place = (found := Tracker(experiment)).client, found.experiment
    old = {
        "offrl.training": "a",
        "offrl.checkout": "mine",
        "offrl.published": "",
        "current": "true",
    }
    client.create_run(place, tags=old, run_name="old")
    client.set_experiment_tag(place, "mlflow.note.content", "Mine.")
    deliver([record("b")], experiment)
    assert runs_in(experiment) == [("b", True, [1.0]), ("old", False, [])]
    assert client.get_experiment(place).tags["mlflow.note.content"] == "Mine."


def test_points_that_a_resumed_run_repeats_are_logged_once(experiment, record):
    for moment in (1.0, 2.0):
        stream(experiment, (record("a"), [{"update": 100, "loss": 1.0, "time": moment}], None))
    deliver([record("a")], experiment)
    assert runs_in(experiment) == [("a", True, [1.0])]
