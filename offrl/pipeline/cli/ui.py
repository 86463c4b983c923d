import os
import sys

from offrl.core.errors import UserError
from offrl.pipeline.tracking.store import (
    database,
    ensure_local_store,
    latest_experiment,
    server,
    tracking_lock,
    tracking_uri,
)


def serve(port: int) -> None:
    if (server() or "").startswith("http"):
        raise UserError("runs go to the server in MLFLOW_TRACKING_URI; open that, or unset it")
    if not server() and not database().exists():
        raise UserError(f"there is no {database()} yet; run `dvc repro` first")
    with tracking_lock():
        ensure_local_store()
    # Left to itself, the UI opens on its view for LLM traces, which shows no runs.
    experiment = None if server() else latest_experiment()
    page = f"experiments/{experiment}/runs" if experiment else "experiments"
    link = f"http://127.0.0.1:{port}/#/{page}?workflowType=machine_learning"
    print(f"In a few seconds, open {link}", flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", tracking_uri()]
    # One worker and no job runner start in a fifth of the time and memory.
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    options += ["--uvicorn-opts", "--log-level warning"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command + options, environment)
