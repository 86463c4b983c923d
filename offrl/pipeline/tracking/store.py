"""Where runs go: the server in MLFLOW_TRACKING_URI, or else a SQLite file in the main checkout."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from offrl.pipeline.config import layout

_ARTIFACTS = "mlruns"


def server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database() -> Path:
    return layout.checkout() / "mlflow.db"


def tracking_uri() -> str:
    return server() or _uri(database())


def _uri(path: Path) -> str:
    return (
        f"sqlite:///{quote(path.as_posix(), safe='/: ')}"  # or a `?` or `%` would be read as syntax
    )


def tracking_lock() -> FileLock:
    return FileLock(layout.work() / "tracking.lock")


def ensure_local_store() -> str | None:
    """Makes the local database ready, and returns its artifacts' root; None with a server."""
    if server():
        return None
    root = (layout.checkout() / _ARTIFACTS).as_uri()
    if not database().exists():
        _create_database(root)
    # MLflow stores absolute paths, which lead nowhere once the folder has moved.
    with contextlib.closing(sqlite3.connect(database(), timeout=60)) as connection, connection:
        for (location,) in connection.execute(
            "SELECT artifact_location FROM experiments"
        ).fetchall():
            parent, found, rest = location.rpartition(f"/{_ARTIFACTS}/")
            if found and (moved := f"{root}/{rest}") != location and parent.startswith("file:"):
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                    ("logged_models", "artifact_location"),
                ):
                    connection.execute(
                        f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (location, moved)
                    )
    return root


def latest_experiment() -> int | None:
    """In the local database, the experiment of the newest run."""
    query = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time"
    with contextlib.closing(sqlite3.connect(database(), timeout=60)) as connection:
        rows = connection.execute(query).fetchall()
    return rows[-1][0] if rows else None


def _create_database(artifacts: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # Built aside, because MLflow cannot open one whose set-up was interrupted.
    with tempfile.TemporaryDirectory(dir=layout.work()) as folder:
        fresh = Path(folder, "mlflow.db")
        SqlAlchemyStore(_uri(fresh), artifacts).engine.dispose()
        for suffix in ("-journal", "-wal", "-shm"):
            Path(f"{database()}{suffix}").unlink(missing_ok=True)
        shutil.move(fresh, database())
