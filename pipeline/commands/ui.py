import os
import sys

from pipeline.core.errors import UserError
from pipeline.storage.mlflow_store import (
    database,
    ensure_local_store,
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
    print(f"MLflow's UI is starting at http://127.0.0.1:{port}", flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", tracking_uri()]
    # One worker and no job runner start in a fifth of the time and memory.
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command + options, environment)
